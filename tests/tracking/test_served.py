import numpy as np

from benchmarks.tracking_radar import Radar
from openknn import Client, Tracker
from openknn.service.process import ServerProcess


def test_a_served_tracker_survives_a_kill_and_answers_as_a_local_one():
    frames = [(blips, (truth >= 0) + 0.1, features) for blips, features, truth in Radar(frames=20).sweeps(0)]
    frames[8:8] = [([],), (np.empty((0, 2)), [], np.empty((0, 16)))]
    frames[12][2][0] = np.nan
    frames[17] = (*frames[17][:2], [None, *frames[17][2][1:].tolist()])
    local = Tracker()
    with ServerProcess() as server, Client(server.address, model="radar", kind="tracker") as served:
        served.create()
        for number, frame in enumerate(frames):
            if number == 15:
                server.kill()
                server.start()
            more = {"dt": 0.5, "classes": np.full(len(frame[0]), 3)}
            assert served.update(*frame, **more) == local.update(*frame, **more)
        assert len(served) == len(local) >= 10

"""Few-shot intents from text. Needs the `text` extra; the first run downloads a 90 MB model."""
# needs: fastembed

from openknn import Recognizer

INTENTS = {
    "refund": [
        "I want my money back",
        "please refund my order",
        "can I get a refund for this",
        "I was charged twice, pay me back",
        "when will I be reimbursed",
    ],
    "delivery": [
        "where is my parcel",
        "my package has not arrived",
        "can I track the delivery",
        "when will my order get here",
        "the courier never came",
    ],
    "password": [
        "I forgot my password",
        "I cannot log in",
        "send me a link to reset my password",
        "my account is locked",
        "how do I change my login details",
    ],
}
HOURS = [
    "when do you open",
    "what are your opening hours",
    "are you open on Sunday",
    "what time do you close",
]

model = Recognizer(encoder="Xenova/all-MiniLM-L6-v2")
for intent, examples in INTENTS.items():
    model.enroll(intent, examples)

for text in (
    "I'd like to be refunded",
    "has my package shipped yet",
    "my password is wrong",
    "are you open late",
):
    print(f"{text:30}", model.recognize(text))

print("After enrolling 'hours':")
model.enroll("hours", HOURS)
print(f"{'are you open late':30}", model.recognize("are you open late"))

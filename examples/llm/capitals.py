"""The data and the marking of the `capitals` task."""

import json
from pathlib import Path

import datasets


def load_questions(**_):
    lines = Path(__file__).with_name("questions.jsonl").read_text().splitlines()
    return {"test": datasets.Dataset.from_list([json.loads(line) for line in lines])}


def judge(question, replies):
    return {"acc": float(question["answer"].lower() in replies[0].lower())}

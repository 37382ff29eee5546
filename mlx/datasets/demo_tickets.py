"""Made-up support tickets for the tutorials: a subject, a body, some metadata and tags."""

from pathlib import Path

import numpy as np
import pandas as pd

# For each tag: how often it occurs, what a complaint is about, and what is wrong with that.
_TOPICS = {
    "billing": (0.30, "my invoice|the receipt|the card payment", "is too high|was charged twice|is wrong|failed"),
    "login": (0.22, "my password|the sign-in code|the reset link", "is rejected|has expired|is wrong|failed"),
    "bug": (0.25, "the app|the export|the search page|the dashboard", "crashes|freezes|is too slow|failed"),
    "shipping": (0.18, "my parcel|the order|the delivery", "never arrived|is late|went elsewhere|is too slow"),
    "privacy": (0.05, "my personal data|my address", "must be deleted|was shared|went elsewhere"),
}
_MEANINGS = {
    "billing": "invoices, receipts and card payments",
    "login": "passwords and signing in",
    "bug": "the app or one of its pages crashes or freezes",
    "shipping": "parcels, orders and their delivery",
    "privacy": "what happens to personal data or an address",
    "refund": "the customer wants money back",
}
_NEW_WORDS = {
    "(my password|the sign-in code|the reset link) [^.]*": "Passkey enrolment hangs",
    "(my parcel|the order) [^.]*": "Pickup locker stays shut",
}
_INBOX_ROWS = 300
_REFUNDS = ["I want my money back.", "Please refund me.", "Can you reimburse us?", "Cancel it and return the amount."]
_PRESSURE = ["Our whole team is blocked.", "We need this today.", "We are losing customers."]
_SMALL_TALK = ["Hello.", "Thanks in advance.", "I wrote last week too.", "I like the new design.", "Any news?"]
_VAGUE_SUBJECTS = ["Help", "Question", "A problem", "Not happy"]
_MISTAKES = 0.007  # The share of tags that are set wrongly, as in real data.


def tickets(rows: int = 500, seed: int = 0) -> pd.DataFrame:
    """Return tickets whose tags follow from the text, except "urgent", which also depends on the customer's plan."""
    random = np.random.default_rng(seed)
    ids = pd.Index([f"T{seed}-{row:04}" for row in range(rows)], name="id")
    return pd.DataFrame([_ticket(random) for _ in range(rows)], ids)


def write_tickets(folder: str | Path) -> None:
    """Write train.csv and test.csv, and new.csv without tags."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed, (name, rows) in enumerate({"train": 500, "test": 200, "new": 20}.items()):
        frame = tickets(rows, seed)
        frame = frame.drop(columns="tags") if name == "new" else frame.assign(tags=frame["tags"].str.join("|"))
        frame.to_csv(Path(folder, f"{name}.csv"), mode="x")


def write_inbox(folder: str | Path) -> None:
    """Write inbox/ with a text file for each ticket, topics.yaml, and checked.csv with further, tagged tickets."""
    (inbox := Path(folder, "inbox")).mkdir(parents=True)
    for name, text in _as_texts(_INBOX_ROWS, 0)["text"].items():
        (inbox / f"{name}.txt").write_text(text)
    with Path(folder, "topics.yaml").open("x") as file:
        file.writelines(f"{tag}: {meaning}\n" for tag, meaning in _MEANINGS.items())
    _as_texts(100, 1).to_csv(Path(folder, "checked.csv"), mode="x")


def answer(sheet: str | Path) -> None:
    """Fill in a sheet about the inbox's tickets or the traffic's, as a person would."""
    asked = pd.read_csv(sheet, dtype=str)
    tags = pd.concat([_as_texts(_INBOX_ROWS, 0), _traffic()])["labels"].replace("", "[]")
    asked.assign(labels=tags[asked["id"].str.removesuffix(".txt")].to_numpy()).to_csv(sheet, index=False)


def write_years(folder: str | Path) -> None:
    """Write 2024.csv, and of the next year, in which people also write of new things, traffic.csv and test.csv."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = {"2024": _dated(900, 2, 2024), "traffic": _traffic().drop(columns="labels"), "test": _dated(500, 4, 2025)}
    for name, frame in files.items():
        frame.to_csv(Path(folder, f"{name}.csv"), mode="x")


def _traffic() -> pd.DataFrame:
    return _dated(600, 3, 2025)


def _dated(rows: int, seed: int, year: int) -> pd.DataFrame:
    frame, random = _as_texts(rows, seed), np.random.default_rng(seed)
    days = np.sort(random.integers(365, size=rows))
    is_new = (year > 2024) & (days > 90)
    for old, new in _NEW_WORDS.items():
        frame.loc[is_new, "text"] = frame.loc[is_new, "text"].str.replace(old, new, case=False, regex=True)
    dates = pd.Timestamp(year, 1, 1) + pd.to_timedelta(days, "D")
    return frame.assign(
        date=dates, channel=random.choice(["email", "chat"], rows), labels=frame["labels"].replace("", "[]")
    )


def _as_texts(rows: int, seed: int) -> pd.DataFrame:
    frame = tickets(rows, seed)
    labels = ["|".join(tag for tag in tags if tag in _MEANINGS) for tags in frame["tags"]]
    return pd.DataFrame({"text": frame["subject"] + ". " + frame["body"], "labels": labels})


def _ticket(random: np.random.Generator) -> dict[str, object]:
    def one_of(words: list[str]) -> str:
        return str(random.choice(words))

    has = {tag: random.random() < share for tag, (share, _, _) in _TOPICS.items()}
    has[one_of(list(_TOPICS))] |= not any(has.values())
    complaints = [
        f"{one_of(things.split('|'))} {one_of(faults.split('|'))}".capitalize()
        for tag, (_, things, faults) in _TOPICS.items()
        if has[tag]
    ]
    has["refund"] = (has["billing"] or has["shipping"]) and random.random() < 0.4
    plan, presses = one_of(["free", "free", "team", "enterprise"]), bool(complaints) and random.random() < 0.2
    has["urgent"] = (presses and plan != "free") or (plan == "enterprise" and (has["bug"] or has["login"]))
    subject = complaints.pop(0) if complaints and random.random() < 0.5 else one_of(_VAGUE_SUBJECTS)
    endings = {one_of(_REFUNDS): has["refund"], one_of(_PRESSURE): presses}
    body = [f"{complaint}." for complaint in complaints] + [text for text, is_said in endings.items() if is_said]
    return {
        "subject": subject,
        "body": " ".join(random.permutation([*body, one_of(_SMALL_TALK)])) + f" Customer {random.integers(10**5)}.",
        "plan": plan,
        "channel": one_of(["email", "chat", "phone"]),
        "seats": int(random.integers(1, {"free": 4, "team": 40, "enterprise": 900}[plan])),
        "tags": [tag for tag, holds in has.items() if holds != (random.random() < _MISTAKES)],
    }

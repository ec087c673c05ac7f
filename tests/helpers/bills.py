"""Synthetic bills for stays and visits. Days are offsets from INDEX."""

import random
from itertools import pairwise

import pandas as pd

from tests.helpers.generated_claims import CODES, offset_to_date, write_csv
from tests.helpers.support import run_ingest_stage

SOURCE = {"patient": "id", "date": "date", "discharge": "discharged", "diagnoses": "dx", "system": "icd10cm"}
SOURCE |= {"claim": "claim", "line": "line", "amount": "paid", "setting": "setting"}


def build_bill(setting, start, end=None, paid=100, dx="I10"):
    """Return a claim row of member `p`. `end` defaults to `start`."""
    dates = {"date": offset_to_date(start), "discharged": offset_to_date(start if end is None else end)}
    return {"id": "p", "setting": setting, "paid": paid, "dx": dx, "line": 1} | dates


def ingest_bills(directory, bills, engine="embedded", **source):
    """Ingest `bills`, with a distinct claim id for each one that has no `claim` key. `source` overrides SOURCE."""
    rows = [{"claim": f"claim{index}"} | bill for index, bill in enumerate(bills)]
    write_csv(directory, "claims.csv", pd.DataFrame(rows))
    return run_ingest_stage(directory, SOURCE | source, engine=engine)


def split_stay(rng, start, end, paid, dx, max_bills):
    """Return up to `max_bills` inpatient bills that together cover `start` to `end` and add up to `paid`."""
    bill_count = rng.randint(1, max_bills)
    boundaries = sorted(rng.randint(start, end) for _ in range(rng.randint(0, bill_count - 1)))
    spans = []
    for first, last in pairwise([start, *boundaries, end]):
        # A transfer starts on the previous bill's last day, and an interim bill on the day after.
        spans.append((min(first + rng.randint(0, 1), last) if spans else first, last))
    spans += [(rng.randint(start, end),) * 2 for _ in range(bill_count - len(spans))]
    totals = [0, *sorted(rng.randint(0, paid) for _ in spans[1:]), paid]
    return [
        build_bill("inpatient", *span, after - before, dx)
        for span, (before, after) in zip(spans, pairwise(totals), strict=True)
    ]


def generate_plan_bills(seed, member_count, max_bills_per_stay):
    """Return visits and stays from day -150 to day 150. Only the bills of stays depend on `max_bills_per_stay`."""
    rng, split_rng = random.Random(seed), random.Random(seed + 1)
    bills = []
    for member in range(member_count):
        member_bills = [build_bill("office", -50), build_bill("office", 400)]
        for _ in range(6):
            setting = rng.choice(["office", "emergency", "pharmacy", None])
            member_bills.append(build_bill(setting, rng.randint(-150, 150), dx=rng.choice(CODES[:4])))
        for _ in range(rng.randint(1, 3)):
            start = rng.randint(-150, 120)
            stay = (start, start + rng.randint(0, 30), rng.randint(1000, 9000), rng.choice(CODES[:4]))
            member_bills += split_stay(split_rng, *stay, max_bills_per_stay)
        bills += [bill | {"id": f"p{member}"} for bill in member_bills]
    return bills

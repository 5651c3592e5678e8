"""A small real model gets the example lease's terms right. bench/answers.py measures many more."""

from datetime import date

import pydantic
from manual import ROOT

import kvfork


class Terms(pydantic.BaseModel):
    fee: float | None = pydantic.Field(description="What is the monthly fee?")
    ends: date = pydantic.Field(description="When does the lease end?")
    renews: bool = pydantic.Field(description="Does the lease renew by itself?")
    phone: str | None = pydantic.Field(description="What is the tenant's phone number?")


def test_the_terms_of_a_pdf_and_their_pages():
    with kvfork.load("HuggingFaceTB/SmolLM2-360M-Instruct") as model:
        terms = model.read(ROOT / "examples" / "lease.pdf").extract(Terms)
    assert terms.parsed == Terms(fee=1450, ends=date(2028, 5, 31), renews=False, phone=None)
    assert [source and source.page for source in terms.sources.values()] == [1, 3, 3, None]

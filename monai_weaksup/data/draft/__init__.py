"""Drafting a dataset file from a folder of scans and annotations."""

from monai_weaksup.data.draft.questions import Ask, Question
from monai_weaksup.data.draft.writing import write_draft

__all__ = ["Ask", "Question", "write_draft"]

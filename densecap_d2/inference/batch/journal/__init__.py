"""The file of `predict --jsonl`, called the journal, from which a later run can go on."""

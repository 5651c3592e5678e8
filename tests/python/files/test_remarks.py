from kvfork._files.remarks import Remarks


def test_each_remark_is_made_once_at_its_first_line():
    notes, warnings = [], []
    remarks = Remarks("a.csv", notes.append, warnings.append)
    for line in 2, 3:
        remarks.note("it has accents")
        remarks.warn("a cell is empty", line)
        remarks.warn("it has no header")
    assert notes == ["a.csv: it has accents"]
    assert warnings == ["a.csv, line 2: a cell is empty", "a.csv: it has no header"]

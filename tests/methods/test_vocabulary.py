import re

import pytest
from support import ROOT

from conceptray.io.errors import UserError
from conceptray.methods.vocabulary import load_vocabulary


def test_the_default_has_the_papers_coefficients():
    vocabulary = load_vocabulary()
    assert [c.coefficient for c in vocabulary.weighted] == [1.9, 2, 3.84, 1.6, 0.15, 0, 2.4, 8.66, -0.05, -0.15]
    assert (
        vocabulary.class_prompt("MEL", True) == vocabulary.class_prompt("1", True) == "This is dermatoscopy of melanoma"
    )


def test_the_manuals_example_serves_another_disease(tmp_path):
    (path := tmp_path / "v.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.S)[1]
    )
    vocabulary = load_vocabulary(str(path))
    assert vocabulary.class_prompt("Pneumonia", True) == "a chest radiograph showing pneumonia"
    assert vocabulary.prior("Consolidation") == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v.toml", 'template = "{}"\nreference = "x"\n[[concept]]\nname = "a"\nweight = 1', "unknown key 'weight'"),
        ("v.toml", 'template = "{}"\n[[concept]]\nname = "a"', "lacks 'reference'"),
        ("v.toml", "template = ", "can't be read"),
        ("v.csv", "kind,name,prompt\nconcept,Freckles,x", "row 2 .* is none of the paper's concepts"),
        ("v.csv", "kind,name,prompt\nclass,Nevus,a mole\nclass,NEVUS,a spot", "row 3 .* gives a second prompt"),
    ],
)
def test_mistakes_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        load_vocabulary(str(tmp_path / name))

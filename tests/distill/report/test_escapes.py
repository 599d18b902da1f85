"""A name with a terminal escape is shown, and never obeyed."""

import numpy as np
import pytest

import distill

NAME = "load\x1b]0;title\x07\x9b2J\nforged"


def is_plain(text):
    return "\nforged" not in text and text.replace("\n", "").isprintable()


def test_reports_warnings_and_errors_spell_out_control_characters():
    x = np.linspace(0, 3, 8)
    names = {"input_names": [NAME], "output_name": NAME + "y"}
    spec = {"kernel": {"type": "rbf"}, "noise_variance": 0.01, "x": x[:, None], "y": np.sin(x)}
    model = distill.train(spec | names)
    with pytest.warns(distill.DistillWarning) as warned:
        model = model.observe([1.0], [50.0])
    with pytest.raises(distill.DistillError) as refused:
        model.predict([9.0], out_of_domain="error")
    for shown in (model.fidelity, repr(model.fidelity), model, warned[0].message, refused.value):
        assert "load\\x1b]0;title" in str(shown)
        assert is_plain(str(shown))

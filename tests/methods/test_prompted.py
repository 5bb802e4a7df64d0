"""Prompted language models, against `transformers` run on each whole prompt."""

import collections
import dataclasses
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
import tokenizers
from scipy.special import logsumexp, softmax

from fewshot_jax.data.names import spelt
from fewshot_jax.data.sequences import stacked
from fewshot_jax.data.text.questions import Question
from fewshot_jax.learners.prompting import fitted
from fewshot_jax.model import Model
from fewshot_jax.targets import Choices
from fewshot_jax.task import Examples, Task
from tests.data.samples import refused
from tests.networks import sentences, tiny_language_model
from tests.toys import KEY

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

LABELS = ["ash", "bay it", "no cod2"]
TEXTS = sentences(["ash", "bay", "cod"], 3)[0]


class Reference:
    def __init__(self, folder):
        self.network = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def scores(self, pieces):
        """The log-probabilities of the last piece's tokens."""
        ids = [self.tokenizer.encode(each).ids for each in pieces]
        whole = torch.tensor([[each for piece in ids for each in piece]])
        chances = self.network(whole).logits[0, :-1].log_softmax(-1).gather(1, whole[0, 1:, None])
        return chances[-len(ids[-1]) :, 0].detach().numpy()

    def pair(self, shown, text, option, scoring):
        pairs = [(y, x) if scoring == "channel" else (x, y) for x, y in [*shown, (text, option)]]
        pieces = [each for first, second in pairs for each in ("\n\n\n" + first, "\n" + second)]
        return self.scores(
            [pieces[0][3:], *pieces[1:]] if text else [pieces[0][3:], *pieces[1:-2], "\n\n", "\n", pieces[-1]]
        )

    def logits(self, shown, text, options, scoring):
        if scoring == "calibrated":
            biases = [softmax(self.logits(shown, each, options, "direct")) for each in ("N/A", "", "[MASK]")]
            return self.logits(shown, text, options, "direct") - logsumexp(np.log(biases), axis=0)
        total = np.sum if scoring == "channel" else np.mean
        return np.array([total(self.pair(shown, text, each, scoring)) for each in options])


def examples(model, questions, per_query):
    targets = np.array([each.answer for each in questions])
    if per_query:
        return Examples(
            stacked([each.encode(model.encoding)[0] for each in questions]), targets, target=Choices()
        )
    inputs = stacked([model.encoding.encode(each.text) for each in questions], 24)
    return Examples(inputs, targets, None, 3, model.target, spelt(model.target, LABELS))


def in_order(reference, learner, support, questions):
    prompt = np.array(jax.jit(learner.prompt)(support)[0])
    text = reference.tokenizer.decode((prompt[prompt > 0] - 1).tolist())
    return sorted(((x.text, x.options[x.answer]) for x in questions), key=lambda pair: text.index(pair[0]))


@pytest.mark.parametrize(
    ("family", "options", "scoring", "per_query"),
    [
        ("GPT2", {}, "direct", False),
        ("GPT2", {}, "channel", True),
        ("GPT2", {}, "calibrated", True),
        ("Llama", {"tie_word_embeddings": False}, "channel", False),
        ("Llama", {"tie_word_embeddings": True}, "calibrated", False),
    ],
)
def test_scores_and_the_training_loss_are_those_of_whole_prompts(
    tmp_path, family, options, scoring, per_query
):
    model = Model.load(tiny_language_model(tmp_path, family, **options)).using(scoring)
    reference, learner = Reference(tmp_path), model.learner
    offered = [(*LABELS, "dew1")[at % 2 : 3 + at % 3] if per_query else LABELS for at in range(len(TEXTS))]
    questions = [
        Question(text, own, at % len(own), "")
        for at, (text, own) in enumerate(zip(TEXTS, offered, strict=True))
    ]
    task = Task(*(examples(model, part, per_query) for part in (questions[:5], questions[5:])))
    shown = in_order(reference, learner, task.support, questions[:5])

    @jax.jit
    def answers(variables, task):
        return learner.predict(learner.adapt(variables, task.support, KEY), task.query.inputs), learner.loss(
            variables, task, KEY
        )[0]

    (logits, loss), losses = answers(model.variables, task), []
    for found, (text, own, answer, _) in zip(logits, questions[5:], strict=True):
        np.testing.assert_allclose(found[: len(own)], reference.logits(shown, text, own, scoring), 1e-5, 1e-4)
        assert (found[len(own) :] < -1e20).all()
        losses.append(-reference.pair(shown, text, own[answer], scoring).mean())
    np.testing.assert_allclose(loss, np.mean(losses), 1e-5)


def test_neither_padding_nor_the_order_of_the_examples_changes_the_prompt(tmp_path):
    model = Model.load(tiny_language_model(tmp_path))
    support = examples(model, [Question(text, LABELS, at % 3, "") for at, text in enumerate(TEXTS)], False)
    inputs, targets = (np.concatenate([each[::-1], each[:2]]) for each in (support.inputs, support.targets))
    other = dataclasses.replace(
        support, inputs=np.pad(inputs, ((0, 0), (0, 5))), targets=targets, mask=np.arange(11) < 9
    )
    first, second = (
        np.trim_zeros(np.array(jax.jit(model.learner.prompt)(each)[0])) for each in (support, other)
    )
    np.testing.assert_array_equal(first, second)


def test_demonstrations_are_dropped_whole_and_evenly_by_class():
    fit = jax.jit(fitted, static_argnums=3)
    for seed in range(30):
        random = np.random.default_rng(seed)
        labels, lengths = random.permutation([0] * 9 + [1] * 6 + [2] * 5), random.integers(1, 9, 20)
        rows = np.int32(np.arange(1, 21)[:, None] * (np.arange(8) < lengths[:, None]))
        prompt, dropped = fit(rows, Examples(rows, labels, ways=3), random.random(20), 40)
        kept = collections.Counter(np.trim_zeros(np.array(prompt)).tolist())
        assert all(lengths[row - 1] == count for row, count in kept.items())
        assert dropped == 20 - len(kept)
        assert kept.total() > 40 - 8
        assert np.ptp(np.bincount(labels[np.array(list(kept)) - 1], minlength=3)) <= 1


def test_what_a_language_model_cannot_take_is_refused(tmp_path):
    target = Model.load(tiny_language_model(tmp_path / "fine")).target
    with refused("cannot tell the label 'ash_bay' from 'ash bay'"):
        spelt(target, ["ash bay", "cod", "ash_bay"])
    with refused("has 9 tokens: give it from 1 to 8"):
        spelt(target, ["#" * 9])
    with refused("rope_type=linear"):
        Model.load(
            tiny_language_model(tmp_path, "Llama", rope_parameters={"rope_type": "linear", "factor": 2.0})
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_published_models_give_the_logits_of_transformers(name):
    if not isinstance(weights := huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded.")
    model = Model.load(name := Path(weights).parent)
    tokens = model.encoding.encode("The quick brown fox, naïvely, jumps over 12 lazy dogs.\n\nIt")[None]
    params, network = (
        model.variables["params"]["early"] | model.variables["params"]["penult"],
        model.learner.model,
    )
    states = jax.jit(network.read)(params, None, tokens, np.tri(tokens.size, dtype=bool)[None])[0]
    expected = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")(
        torch.tensor(tokens - 1)
    ).logits
    np.testing.assert_allclose(states @ network.output_vectors(params).T, expected.detach(), atol=2e-3)

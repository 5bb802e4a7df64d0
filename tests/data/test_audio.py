import numpy as np
import pytest

from fewshot_jax.data import LogMel, load_dataset
from fewshot_jax.data.audio import reading
from fewshot_jax.data.audio.clips import Clips
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed, Variable
from tests.data.samples import refused, write
from tests.networks import sound_file, tone

FORMS = [
    ("WAV", "PCM_16"),
    ("WAV", "FLOAT"),
    ("AIFF", None),
    ("FLAC", None),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", None),
]


@pytest.mark.parametrize(("form", "subtype"), FORMS)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (48_000, 2)])
def test_a_clip_has_its_pitch_and_length_however_it_was_saved(form, subtype, rate, channels):
    wave = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)
    samples = reading.decode(sound_file(np.outer(wave, np.ones(channels)), rate, form, subtype), "clip")
    assert len(samples) == pytest.approx(16_000, abs=2)
    assert np.abs(np.fft.rfft(samples, 16_000)).argmax() == 440


@pytest.mark.parametrize(("form", "subtype"), FORMS)
@pytest.mark.parametrize("share", [0.02, 0.6])
def test_a_file_that_was_cut_short_is_named(form, subtype, share):
    content = sound_file(tone(2, seconds=6), form=form, subtype=subtype)
    with refused("clip is truncated"):
        reading.decode(content[: int(share * len(content))], "clip")


def test_an_ogg_stream_that_ends_with_a_whole_page_is_read():
    content = sound_file(tone(2, seconds=6), form="OGG", subtype="OPUS")
    assert len(reading.decode(content[: content.rindex(b"OggS")], "")) > 4 * 16_000


def test_a_wav_file_that_was_written_to_a_pipe_is_whole():
    content = sound_file(tone(2))
    streamed = content[:4] + b"\xff" * 4 + content[8:40] + b"\xff" * 4 + content[44:]
    np.testing.assert_array_equal(reading.decode(streamed, ""), reading.decode(content, ""))


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.full(800, 0.1), 8000, "silent"),
        (np.zeros(0), 8000, "empty"),
        (np.array([0, 1, np.nan]), 8000, "not finite"),
        (np.resize([-1.0, 1.0], 601_000), 1000, "longer than 10 minutes"),
    ],
)
def test_a_clip_without_usable_sound_is_named(samples, rate, cause):
    with refused(cause):
        reading.decode(sound_file(samples, rate, subtype="FLOAT"), "clip")


def test_samples_in_memory_give_what_their_file_gives():
    reader, whole = Clips(LogMel()), np.int16(np.stack([tone(1), tone(4)], axis=1) * 2**15)
    clips = [sound_file(whole, 22_050), (whole, 22_050), (whole.T / 2**15, 22_050)]
    first, *others = (reader.encode(reader.read(each, ""), "") for each in clips)
    np.testing.assert_allclose(others, [first] * 2, atol=1e-3)
    with refused("pair of samples and their rate"):
        reader.read(tone(1), "clips[0]")


@pytest.fixture
def recorded(tmp_path):
    """Each class has four recordings of one to four clips. A clip's frames tell its recording."""
    names = [(pitch, number, take) for pitch in range(3) for number in range(4) for take in range(number + 1)]
    files = {
        f"{x}.wav": sound_file(tone(x[0], 9 * x[1] + x[2], 0.032 * (14 + 4 * x[0] + x[1]))) for x in names
    }
    rows = "".join(f'"{x}.wav",tone {x[0]},tape {x[1]}\n' for x in names)
    write(tmp_path, files | {"clips.csv": f"path,label,recording\n{rows}".encode()})
    return load_dataset(tmp_path / "clips.csv", for_testing=True)


@pytest.mark.parametrize("shape", [Fixed(3, 2, 2), Variable(2, 3, 6, 2)])
def test_clips_of_one_recording_never_meet_in_an_episode(recorded, shape):
    episodes = Episodes(recorded, "test", shape)
    frames, drawn = np.array(list(map(len, recorded.split("test").inputs))), episodes.draw(0, 0, 128)
    rows = np.hstack([drawn.support.inputs, drawn.query.inputs])
    kept = (
        np.ones_like(rows, bool)
        if drawn.query.mask is None
        else np.hstack([drawn.support.mask, drawn.query.mask])
    )
    assert all(len(set(frames[own[mask]])) == mask.sum() for own, mask in zip(rows, kept, strict=True))
    assert len(set(rows[kept])) == len(frames)
    np.testing.assert_array_equal(episodes.take(rows[0]).any(axis=-1).sum(axis=-1), frames[rows[0]])
    with refused("has 4 recordings, but episodes need 5"):
        Episodes(recorded, "test", Fixed(3, 2, 3))


def test_a_changed_file_is_decoded_again_and_bad_ones_are_named_together(tmp_path):
    write(tmp_path / "set", {f"{p}/{n}.wav": sound_file(tone(p, n)) for p in range(2) for n in range(2)})
    before = load_dataset(tmp_path / "set", for_testing=True).fingerprint
    assert load_dataset(tmp_path / "set", for_testing=True).fingerprint == before
    write(tmp_path / "set", {"0/0.wav": sound_file(tone(7))})
    assert load_dataset(tmp_path / "set", for_testing=True).fingerprint != before
    write(tmp_path / "set", {"0/quiet.wav": sound_file(np.zeros(99)), "1/phone.m4a": b"ftyp"})
    with refused("quiet.wav is silent.*phone.m4a"):
        load_dataset(tmp_path / "set", for_testing=True)

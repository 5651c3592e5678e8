"""Stop strings and streams, on a model that says what it is told to."""

import random
from collections import defaultdict

import pytest
import tiny_models
from support import reference_tokenizer

import kvfork

SPEECH = " Thursday, Friday, 東京🙂 and the end"


@pytest.fixture(scope="module")
def script(gpt2_folder):
    return reference_tokenizer(gpt2_folder).encode(SPEECH).ids


@pytest.fixture(scope="module")
def speaker(tmp_path_factory, script):
    """After a prompt of one token, it says SPEECH."""
    with kvfork.load(
        tiny_models.write_gpt2(tmp_path_factory.mktemp("speaker"), script=script)
    ) as m:
        yield m


def speak(speaker, **settings):
    """The result, which must be the same with and without a stream, and the stream's texts."""
    deltas = list(speaker.generate("A", stream=True, **settings))
    result = speaker.generate("A", **settings)
    assert [delta.result for delta in deltas] == [None] * (len(deltas) - 1) + [result]
    assert "".join(delta.text for delta in deltas) == result.text
    assert [token for delta in deltas for token in delta.token_ids] == result.token_ids
    return result, [delta.text for delta in deltas]


def test_a_stop_string_over_several_tokens_never_leaks(speaker, script):
    assert [speaker.detokenize([token]) for token in script[:3]] == [" Thursday", ",", " Friday"]
    result, _ = speak(speaker, stop="day, Fri", top_logprobs=1)
    assert (result.text, result.finish_reason) == (" Thurs", "stop")
    assert result.token_ids == script[:3]
    assert len(result.logprobs) == len(result.top_logprobs) == 3


def test_held_text_is_released_when_the_limit_falls_inside_a_match(speaker):
    result, _ = speak(speaker, stop="day, Fri", max_new_tokens=2)
    assert (result.text, result.finish_reason) == (" Thursday,", "length")


def test_held_text_is_released_when_the_match_fails(speaker, script):
    result, _ = speak(speaker, stop="day, Sat", max_new_tokens=len(script))
    assert (result.text, result.finish_reason) == (SPEECH, "length")


def test_a_stop_on_the_last_allowed_token_is_a_stop(speaker):
    result, _ = speak(speaker, stop="Friday", max_new_tokens=3)
    assert (result.text, result.finish_reason) == (" Thursday, ", "stop")


def test_the_text_ends_before_the_stop_that_is_met_first(speaker, script):
    for stops, text in [
        (["end", ","], " Thursday"),
        (["day", "urs"], " Th"),
        (["京"], SPEECH[:20]),
    ]:
        assert speak(speaker, stop=stops, max_new_tokens=len(script))[0].text == text


def test_half_a_character_is_never_sent(speaker, script):
    assert "�" in speaker.detokenize(script[:6])
    result, texts = speak(speaker, max_new_tokens=len(script))
    assert result.text == SPEECH
    assert not any("�" in text for text in texts)
    # A row that ends inside one has to say so.
    assert speak(speaker, max_new_tokens=6)[0].text == speaker.detokenize(script[:6])


def test_any_bytes_give_the_text_that_decoding_them_at_once_gives(gpt2):
    draw = random.Random(0)
    allowed = [draw.sample(range(256), 12) for _ in range(100)]
    settings = {"allow": allowed, "temperature": 10, "seed": 0, "max_new_tokens": 30}
    for result in gpt2.generate(["A"] * 100, **settings):
        assert result.text == bytes(result.token_ids).decode(errors="replace")


def test_a_stopped_row_does_no_more_work_while_the_others_go_on(gpt2):
    prompts, stops = [[i] for i in range(33)], [["aaa"]] * 32 + [None]
    results = gpt2.generate(prompts, stop=stops, allow=[ord("a")], max_new_tokens=1000, draft=False)
    assert [len(result.token_ids) for result in results] == [3] * 32 + [1000]
    # However late its reader is, a row runs only a few hundred tokens ahead.
    assert gpt2.stats().computed_tokens < 1000 + 32 * 600
    assert gpt2.stats().held_kv_bytes == 0


def test_deltas_say_which_row_and_sample_they_belong_to(llama):
    prompts = ["The boat", "", "Owls"]
    settings = {"n": 2, "temperature": 1, "seed": 3, "max_new_tokens": 20, "errors": "return"}
    texts, results = defaultdict(str), {}
    for delta in llama.generate(prompts, stream=True, **settings):
        key = delta.index, delta.sample
        assert key not in results
        texts[key] += delta.text
        if delta.result:
            results[key] = delta.result

    expected = llama.generate(prompts, **settings)
    for sample in (0, 1):
        assert results[1, sample].finish_reason == "error"
        for row in (0, 2):
            assert results[row, sample] == expected[row][sample]
            assert texts[row, sample] == expected[row][sample].text


def test_a_stream_checks_its_rows_before_it_is_read(gpt2):
    with pytest.raises(kvfork.InputError, match="Row 1"):
        gpt2.generate(["A", ""], stream=True)

import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.nri import framing, messages
from sublet.nri.framing import Decoder, FramingError, Message

# Seen to work against the runtime side of NRI 0.12: it registers "py" with index "10".
VECTOR = bytes.fromhex(
    "00000002 00000042 00000038 00000001 01 00"
    "0a1c 6e72692e706b672e6170692e7631616c706861312e52756e74696d65"
    "120e 5265676973746572506c7567696e"
    "1a08 0a027079 12023130"
)

bodies = st.builds(bytes.__mul__, st.binary(max_size=20), st.sampled_from([1, 205, 1000]))
any_message = st.builds(
    Message, st.sampled_from([1, 2]), st.integers(0, 2**32 - 1), st.sampled_from([1, 2]), bodies
)


def pieces(data, draw):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def decode(chunks):
    decoder = Decoder()
    return [message for chunk in chunks for message in decoder.feed(chunk)]


def test_the_test_vector():
    [message] = decode([VECTOR])
    request = messages.Request.FromString(message.body)
    assert request.method == "RegisterPlugin"
    assert messages.Registration.FromString(request.payload).name == "py"
    assert framing.encode(message) == VECTOR


@given(st.lists(any_message, max_size=4), st.data())
def test_messages_survive_however_the_bytes_arrive(sent, data):
    assert decode(pieces(b"".join(map(framing.encode, sent)), data.draw)) == sent


@given(st.lists(any_message, max_size=4), st.data())
def test_the_two_services_frames_may_interleave_and_end_anywhere(sent, data):
    wanted = {service: [each for each in sent if each.service == service] for service in (1, 2)}
    queues = {}
    for service, own in wanted.items():
        raw = (struct.pack(">IIBB", len(m.body), m.stream, m.kind, 0) + m.body for m in own)
        queues[service] = pieces(b"".join(raw), data.draw)
    frames = []
    for service in data.draw(st.permutations([s for s in queues for _ in queues[s]])):
        piece = queues[service].pop(0)
        frames.append(struct.pack(">II", service, len(piece)) + piece)
    assert sorted(decode(frames), key=lambda each: each.service) == wanted[1] + wanted[2]


@given(st.lists(st.tuples(st.integers(0, 2 * len(VECTOR) - 1), st.integers(0, 255)), max_size=4))
def test_damage_gives_a_framing_error_or_no_more_than_was_sent(damage):
    stream = bytearray(2 * VECTOR)
    for position, byte in damage:
        stream[position] = byte
    with suppress(FramingError):
        assert sum(len(message.body) + 10 for message in decode([stream])) <= len(stream)


@pytest.mark.parametrize(
    "start",
    ["00000003 00000000", "00000001 7fffffff", "00000001 0000000a 7fffffff 00000001 0100"],
)
def test_an_impossible_header_is_rejected_before_its_body_is_awaited(start):
    with pytest.raises(FramingError):
        decode([bytes.fromhex(start)])

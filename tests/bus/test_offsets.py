from hypothesis import given, settings
from hypothesis import strategies as st

from execcritic.bus.offsets import OffsetTracker

OPENING, STEPS = ("requests", 0), ("episodes", 0)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(["step", "step", "finish"]), st.sampled_from("abcd")), max_size=40))
def test_a_new_reader_meets_every_open_episode_and_never_half_of_one(actions):
    tracker, positions, records, finished = OffsetTracker(), {OPENING: 0, STEPS: 0}, {}, set()
    for action, name in actions:
        if name in finished:
            continue
        if action == "finish" and name in records:
            finished.add(name)
            tracker.finish(name)
        else:
            partition = STEPS if name in records else OPENING
            records.setdefault(name, []).append((partition, positions[partition]))
            tracker.saw(name, partition, positions[partition], partition == OPENING, now=0)
            positions[partition] += 1
        committed, _ = tracker.advance(positions, now=0)
        for episode, own in records.items():
            met = [offset >= committed[partition] for partition, offset in own]
            assert all(met) or (episode in finished and not met[0])
        assert finished != set(records) or committed == positions

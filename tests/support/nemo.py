"""The behaviour suite's targets that go through nemo-run, as (name, needs, profile)."""

NEMO_TARGETS = ()


def complete_nemo_profile(profile, folder):
    return profile

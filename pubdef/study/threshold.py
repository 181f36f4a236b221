"""The accuracy that a gate asks for."""


def check_threshold(percent: float) -> float:
    """A gate of 0.9 would let nearly any model through, where 90% was meant."""
    if not 0 <= percent <= 100:
        raise ValueError("give a percentage from 0 to 100")
    if 0 < percent < 1:
        raise ValueError(
            f"give a percentage, such as {100 * percent:g} for {100 * percent:g}%, and not a share"
        )
    return percent

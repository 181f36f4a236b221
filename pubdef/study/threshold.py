"""The accuracy that a gate asks for."""


def check_threshold(percent: float) -> float:
    """Return a gate's percentage. Refuse a share such as 0.9, which would let nearly any model through."""
    if not 0 <= percent <= 100:
        raise ValueError("give a percentage from 0 to 100")
    if 0 < percent < 1:
        meant = f"{100 * percent:g}"
        raise ValueError(f"give a percentage, such as {meant} for {meant}%, and not a share")
    return percent

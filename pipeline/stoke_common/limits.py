"""The sizes past which a build is refused. The kernels' packed integers rely on them."""

from stoke_common.console import StokeError

ENTITIES = 16_000_000  # an id takes 24 bits
RELATIONS = 16_000  # with the inverses, 15 bits
FACTS = 1_000_000_000  # with the inverses, a position fits int32
TIME_STEPS = 1_000_000_000  # 30 bits
BUDGET = 1_024  # a place among 8 x budget facts takes 13 bits
TREE_TOKENS = 65_536
ANSWERS_TO_ONE_QUERY = 1_000_000
OTHER_ANSWERS_IN_A_SPLIT = 2_000_000_000
LINE_CHARACTERS = 1_000_000
KEYS = 1_000  # of a file of JSON Lines


def check(what: str, value: int, limit: int, remedy: str) -> None:
    if value > limit:
        raise StokeError(f"Too many {what}: {value:,}, and the limit is {limit:,}. {remedy}")

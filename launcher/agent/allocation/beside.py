"""Sizes for shared services and their users, which must fit into an allocation at the same time."""

from typing import Dict, Mapping, NamedTuple, Sequence, Set

from .room import Room, Size, Wish, share

LEAST_MIB = 64


class Party(NamedTuple):
    """`uses` has each user's services. Those in `apart` have `own_nodes`."""

    uses: Mapping[str, Sequence[str]]
    apart: Sequence[str]


def least(wish: Wish) -> Size:
    """On each of its nodes."""
    return Size(wish.nodes, wish.ranks * (wish.cpus or 1), wish.gpus, wish.mem or 0)


def stacked(sizes: Mapping[str, Size], apart: Sequence[str]) -> Size:
    """The nodes that these need, and a size for each that holds them wherever Slurm puts them."""
    own = [sizes[name] for name in apart if name in sizes]
    rest = [size for name, size in sizes.items() if name not in apart]
    if own:
        rest.append(Size(*map(max, zip(*own)))._replace(nodes=sum(each.nodes for each in own)))
    return Size(*map(sum, zip(*rest)))._replace(nodes=max(each.nodes for each in rest))


def fitted(wishes: Dict[str, Wish], party: Party, room: Room) -> Dict[str, Wish]:
    """Alone, a task that names no CPUs or memory gets a part of the whole. These divide only what is left."""
    result, node = dict(wishes), Size(*map(min, zip(*room.nodes)))
    rates = [node.mem / node.cpus]  # MiB for each CPU
    spare = min(
        node.cpus * 3 // 4, node.cpus - max((least(wishes[user]).cpus for user in party.uses), default=0)
    )
    ones = [{name: Size(1, 1, 0, 0) for name in each} for each in party.uses.values()]
    parts = max((stacked(each, party.apart).cpus for each in ones), default=1)  # services on one node
    # `exclusive` is for the whole job, and the services get most of each node.
    for name in {name for user, each in party.uses.items() if wishes[user].exclusive for name in each}:
        result[name] = wishes[name]._replace(cpus=max(least(wishes[name]).cpus, spare // parts))
    for user, services in party.uses.items():
        wish = wishes[user]._replace(exclusive=False)
        left = node.cpus - stacked({name: least(result[name]) for name in services}, party.apart).cpus
        usual = share(wish, room).cpus // wish.nodes
        result[user] = wish._replace(
            cpus=wish.cpus or max(1, (min(usual, left) if left > 0 else usual) // wish.ranks)
        )
        named = {name: least(result[name]) for name in (user, *services) if result[name].mem}
        taken = stacked(named, party.apart) if named else Size(0, 0, 0, 0)
        if node.mem > taken.mem and node.cpus > taken.cpus:
            rates.append((node.mem - taken.mem) / (node.cpus - taken.cpus))
    for name in {*party.uses, *(each for services in party.uses.values() for each in services)}:
        if not result[name].mem:  # nor can one of them have all of it
            mem = max(LEAST_MIB, int(min(rates) * least(result[name]).cpus)) if node.mem else None
            result[name] = result[name]._replace(mem=mem)
    return result


def fit_together(wishes: Dict[str, Wish], apart: Sequence[str], room: Room) -> bool:
    """Each, in turn, on the first nodes that have room for it."""
    free = list(room.nodes)
    used: Set[int] = set()  # by a service with `own_nodes`
    for name, wish in wishes.items():
        need = least(wish)._replace(nodes=0)
        able = [
            number
            for number, node in enumerate(free)
            if all(have >= want for have, want in zip(node[:3], need))
            and (node.mem >= need.mem or not room.total.mem)
            and not (name in apart and number in used)
        ][: wish.nodes]
        if len(able) < wish.nodes:
            return False
        for number in able:
            free[number] = Size(*(have - want for have, want in zip(free[number], need)))
        used.update(able if name in apart else ())
    return True

"""A model of how torch's CUDA allocator fills the private pool of a graph."""

from dataclasses import dataclass

MIB = 2**20


@dataclass
class Block:
    size: int
    is_free: bool = True


class Pool:
    """Best fit within segments, which are never given back and never merge."""

    def __init__(self) -> None:
        # Requests of up to 1 MiB have segments of their own.
        self._segments: dict[bool, list[list[Block]]] = {True: [], False: []}
        self.reserved = 0

    def allocate(self, size: int) -> Block:
        size = _round_up(size, 512)
        is_small = size <= MIB
        segments = self._segments[is_small]
        for segment in segments:
            _merge_free_neighbours(segment)
        fits = [
            (segment, index)
            for segment in segments
            for index, block in enumerate(segment)
            if block.is_free and block.size >= size
        ]
        if not fits:
            is_medium = not is_small and size < 10 * MIB
            segments.append([Block(20 * MIB if is_medium else _round_up(size, 2 * MIB))])
            self.reserved += segments[-1][0].size
            fits = [(segments[-1], 0)]
        segment, index = min(fits, key=lambda fit: fit[0][fit[1]].size)
        block = segment[index]
        if block.size - size > (0 if is_small else MIB):
            segment.insert(index + 1, Block(block.size - size))
            block.size = size
        block.is_free = False
        return block


def _merge_free_neighbours(segment: list[Block]) -> None:
    for index in range(len(segment) - 1, 0, -1):
        if segment[index].is_free and segment[index - 1].is_free:
            segment[index - 1].size += segment.pop(index).size


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step

"""Device functions that find and load the tokens of a shifted window, by index arithmetic."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)  # scores are kept in base 2, for exp2
SHIFT_MASK = tl.constexpr(-100.0 * 1.4426950408889634)
ABSENT = tl.constexpr(-1e30)  # the score of a tile's slots past the window's last token


@triton.jit
def locate(window, token, batch, height, width, shift, WINDOW: tl.constexpr):
    """Each token's row, whether it lies in the image, and its region.

    Rows count the image's tokens in order, and then the padding's. Two tokens attend to each
    other when they are in the same region: they agree on which axes wrapped around.
    """
    down, across = (height + WINDOW - 1) // WINDOW, (width + WINDOW - 1) // WINDOW
    padded_height, padded_width = down * WINDOW, across * WINDOW
    line = window // across
    image = line // down
    y = (line - image * down) * WINDOW + shift + token // WINDOW
    x = (window - line * across) * WINDOW + shift + token % WINDOW
    y_wraps, x_wraps = y >= padded_height, x >= padded_width
    y = tl.where(y_wraps, y - padded_height, y)
    x = tl.where(x_wraps, x - padded_width, x)
    inside = (y < height) & (x < width) & (token < WINDOW * WINDOW)

    margin = padded_width - width
    slot = tl.where(y < height, y * margin + x - width, y * padded_width + x - height * width)
    padding_row = batch * height * width + image * (padded_height * padded_width - height * width)
    row = tl.where(inside, (image * height + y) * width + x, padding_row + slot)
    return row.to(tl.int64), inside, y_wraps.to(tl.int32) * 2 + x_wraps.to(tl.int32)


@triton.jit
def load_head(start, present, HEAD_SIZE: tl.constexpr, HEAD_TILE: tl.constexpr):
    """(tokens, HEAD_TILE) from each token's `start`, with zeros where nothing is."""
    channel = tl.arange(0, HEAD_TILE)[None, :]
    mask = present[:, None]
    if HEAD_SIZE < HEAD_TILE:
        mask = mask & (channel < HEAD_SIZE)
    return tl.load(start[:, None] + channel, mask, other=0.0)


@triton.jit
def store_head(start, tile, present, HEAD_SIZE: tl.constexpr, HEAD_TILE: tl.constexpr):
    channel = tl.arange(0, HEAD_TILE)[None, :]
    mask = present[:, None]
    if HEAD_SIZE < HEAD_TILE:
        mask = mask & (channel < HEAD_SIZE)
    tl.store(start[:, None] + channel, tile.to(start.dtype.element_ty), mask)


@triton.jit
def load_bias(table, query, key, heads, WINDOW: tl.constexpr):
    """The bias, in base 2, between tokens that broadcast against each other."""
    span: tl.constexpr = 2 * WINDOW - 1
    query_code = query // WINDOW * span + query % WINDOW
    key_code = key // WINDOW * span + key % WINDOW
    entry = query_code - key_code + 2 * WINDOW * (WINDOW - 1)
    present = (query < WINDOW * WINDOW) & (key < WINDOW * WINDOW)
    bias = tl.load(table + entry * heads, present, other=0.0).to(tl.float32)
    return tl.where(present, bias * LOG2_E, ABSENT)


@triton.jit
def score(own, other, bias, own_region, other_region, scale, PRECISION: tl.constexpr):
    """(own tokens, other tokens): the biased and masked logits, in base 2."""
    logits = tl.dot(own, tl.trans(other), input_precision=PRECISION) * (scale * LOG2_E) + bias
    return tl.where(own_region[:, None] == other_region[None, :], logits, logits + SHIFT_MASK)

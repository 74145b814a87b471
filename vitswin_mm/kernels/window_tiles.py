"""Device functions that find and load the tokens of a shifted window, by index arithmetic.

Windows come in four kinds: 0 inside, 1 wrapped in x, 2 wrapped in y, 3 in both. A kind has one
shift mask, so windows are numbered kind by kind and the mask becomes part of the bias.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)  # scores are kept in base 2, for exp2
SHIFT_MASK = tl.constexpr(-100.0)
ABSENT = tl.constexpr(-1e30)  # the score of a tile's slots past the window's last token


@triton.jit
def kind_grid(kind, height, width, shift, WINDOW: tl.constexpr):
    """The rectangle of an image's windows that are of one kind: top, left, rows, columns."""
    down, across = (height + WINDOW - 1) // WINDOW, (width + WINDOW - 1) // WINDOW
    edge = tl.minimum(shift, 1)
    y_wraps, x_wraps = kind // 2, kind % 2
    return (
        y_wraps * (down - edge),
        x_wraps * (across - edge),
        tl.where(y_wraps == 1, edge, down - edge),
        tl.where(x_wraps == 1, edge, across - edge),
    )


@triton.jit
def own_run(windows, batch, height, width, shift, WINDOW: tl.constexpr):
    """This program's first and last window, and the kinds of the two."""
    length = tl.cdiv(windows, tl.num_programs(1))
    first = tl.program_id(1) * length
    last = tl.minimum(first + length, windows) - 1
    end, first_kind, last_kind = 0, 0, 0
    for kind in tl.static_range(3):
        _, _, rows, columns = kind_grid(kind, height, width, shift, WINDOW)
        end += batch * rows * columns
        first_kind += (first >= end).to(tl.int32)
        last_kind += (last >= end).to(tl.int32)
    return first, last, first_kind, last_kind


@triton.jit
def kind_span(kind, batch, height, width, shift, WINDOW: tl.constexpr):
    """The number of the first window of a kind, and of the first one past it."""
    top, left, rows, columns = kind_grid(kind, height, width, shift, WINDOW)
    start = batch * (top * ((width + WINDOW - 1) // WINDOW) + left * rows)
    return start, start + batch * rows * columns


@triton.jit
def place(kind, index, height, width, shift, WINDOW: tl.constexpr):
    """The image of a kind's `index`-th window, and its corner before wrapping."""
    top, left, rows, columns = kind_grid(kind, height, width, shift, WINDOW)
    line = index // columns
    image = line // rows
    y = (top + line - image * rows) * WINDOW + shift
    return image, y, (left + index - line * columns) * WINDOW + shift


@triton.jit
def locate(image, top, left, token, batch, height, width, WINDOW: tl.constexpr):
    """Each token's row in the images, whether it lies there, and its row in the gradient.

    The gradient has rows for the padding too, after those of the images.
    """
    padded_height = (height + WINDOW - 1) // WINDOW * WINDOW
    padded_width = (width + WINDOW - 1) // WINDOW * WINDOW
    y, x = top + token // WINDOW, left + token % WINDOW
    y = tl.where(y >= padded_height, y - padded_height, y)
    x = tl.where(x >= padded_width, x - padded_width, x)
    inside = (y < height) & (x < width) & (token < WINDOW * WINDOW)
    margin = padded_width - width
    slot = tl.where(y < height, y * margin + x - width, y * padded_width + x - height * width)
    padding_row = batch * height * width + image * (padded_height * padded_width - height * width)
    image_row = (image * height + y) * width + x
    return image_row.to(tl.int64), inside, tl.where(inside, image_row, padding_row + slot)


@triton.jit
def head_at(start, HEAD_TILE: tl.constexpr):
    """(tokens, HEAD_TILE) pointers, from each token's `start`."""
    return start[:, None] + tl.arange(0, HEAD_TILE)[None, :]


@triton.jit
def head_or_padding(start, inside, padding, HEAD_TILE: tl.constexpr):
    # Chosen tile by tile: after a choice between starts, Triton 3.8 loads one element at a time.
    padding_head = padding + tl.arange(0, HEAD_TILE)[None, :]
    return tl.where(inside[:, None], head_at(start, HEAD_TILE), padding_head)


@triton.jit
def head_mask(head, present, HEAD_SIZE: tl.constexpr):
    mask = present[:, None]
    if head.shape[1] > HEAD_SIZE:
        mask = mask & (tl.arange(0, head.shape[1])[None, :] < HEAD_SIZE)
    return mask


@triton.jit
def load_head(head, present, HEAD_SIZE: tl.constexpr):
    """With zeros where nothing is."""
    return tl.load(head, head_mask(head, present, HEAD_SIZE), other=0.0)


@triton.jit
def store_head(head, tile, present, HEAD_SIZE: tl.constexpr):
    tl.store(head, tile.to(head.dtype.element_ty), head_mask(head, present, HEAD_SIZE))


@triton.jit
def load_bias(table, own, other, BY_KEYS: tl.constexpr, kind, shift, heads, WINDOW: tl.constexpr):
    """(own tokens, other tokens): the bias and the shift mask, in base 2."""
    # Adds zero. It stops the compiler from hoisting a tile of indices out of the loop over kinds,
    # where they would take the registers that the loop over windows needs.
    own, other = own + shift // WINDOW * kind, other + shift // WINDOW * kind
    if BY_KEYS:
        query, key = other[None, :], own[:, None]
    else:
        query, key = own[:, None], other[None, :]
    query_y, query_x, key_y, key_x = query // WINDOW, query % WINDOW, key // WINDOW, key % WINDOW
    entry = (query_y - key_y + WINDOW - 1) * (2 * WINDOW - 1) + query_x - key_x + WINDOW - 1
    present = (query < WINDOW * WINDOW) & (key < WINDOW * WINDOW)
    bias = tl.load(table + entry * heads, present, other=0.0).to(tl.float32)
    # Two tokens attend to each other when they are on the same side of both seams.
    y_seam, x_seam = WINDOW - kind // 2 * shift, WINDOW - kind % 2 * shift
    apart = ((query_y < y_seam) != (key_y < y_seam)) | ((query_x < x_seam) != (key_x < x_seam))
    return tl.where(present, tl.where(apart, bias + SHIFT_MASK, bias) * LOG2_E, ABSENT)


@triton.jit
def _tf32_halves(x):
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def multiply(left, right, PRECISION: tl.constexpr):
    """left @ right. Triton's own tf32x3 guards against infinities, which costs registers."""
    if PRECISION == "tf32x3":
        left_high, left_low = _tf32_halves(left)
        right_high, right_low = _tf32_halves(right)
        small = tl.dot(left_low, right_high, input_precision="tf32")
        small = tl.dot(left_high, right_low, small, input_precision="tf32")
        product = tl.dot(left_high, right_high, small, input_precision="tf32")
    else:
        product = tl.dot(left, right, input_precision=PRECISION)
    return product


@triton.jit
def score(own, other, bias, scale, PRECISION: tl.constexpr):
    """(own tokens, other tokens): the logits, in base 2."""
    return multiply(own, tl.trans(other), PRECISION) * (scale * LOG2_E) + bias

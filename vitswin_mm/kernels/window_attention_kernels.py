"""The kernels of window attention.

A program owns one head and a block of `OWN` tokens of a window, and walks over a run of windows
with its bias in registers. The window's other side comes as a `MAIN` tile and an optional
`TAIL`: 144 tokens are 128 + 16, where a single tile of 256 would waste nearly half the work.
"""

import triton.language as tl

from .launch import Kernel
from .window_tiles import (
    head_at,
    head_or_padding,
    kind_span,
    load_bias,
    load_head,
    locate,
    multiply,
    own_run,
    place,
    score,
    store_head,
)


@Kernel
def attend(
    qkv, padding, table, out, log_sums,
    windows: tl.int32, batch: tl.int32, height: tl.int32, width: tl.int32,
    shift: tl.int32, heads: tl.int32, scale: tl.float32,
    WINDOW: tl.constexpr, HEAD_SIZE: tl.constexpr, HEAD_TILE: tl.constexpr,
    OWN: tl.constexpr, MAIN: tl.constexpr, TAIL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    TOKENS: tl.constexpr = WINDOW * WINDOW
    BLOCKS: tl.constexpr = (TOKENS + OWN - 1) // OWN
    head = tl.program_id(0) // BLOCKS
    channels = heads * HEAD_SIZE
    qkv += head * HEAD_SIZE
    padding += head * HEAD_SIZE
    own = tl.program_id(0) % BLOCKS * OWN + tl.arange(0, OWN)
    main = tl.arange(0, MAIN)
    if TAIL > 0:
        tail = MAIN + tl.arange(0, TAIL)
    table += head

    run_first, run_last, first_kind, last_kind = own_run(
        windows, batch, height, width, shift, WINDOW
    )
    for kind in range(first_kind, last_kind + 1):
        kind_start, kind_end = kind_span(kind, batch, height, width, shift, WINDOW)
        main_bias = load_bias(table, own, main, False, kind, shift, heads, WINDOW)
        if TAIL > 0:
            tail_bias = load_bias(table, own, tail, False, kind, shift, heads, WINDOW)
        for window in range(tl.maximum(run_first, kind_start), tl.minimum(run_last + 1, kind_end)):
            image, top, left = place(kind, window - kind_start, height, width, shift, WINDOW)
            row, inside, _ = locate(image, top, left, own, batch, height, width, WINDOW)
            query = load_head(head_at(qkv + row * (3 * channels), HEAD_TILE), inside, HEAD_SIZE)

            main_row, main_inside, _ = locate(image, top, left, main, batch, height, width, WINDOW)
            main_start = qkv + main_row * (3 * channels)
            main_head = head_or_padding(main_start, main_inside, padding, HEAD_TILE)
            key = load_head(main_head + channels, main < TOKENS, HEAD_SIZE)
            main_scores = score(query, key, main_bias, scale, PRECISION)
            peak = tl.max(main_scores, 1)
            if TAIL > 0:
                tail_row, tail_inside, _ = locate(
                    image, top, left, tail, batch, height, width, WINDOW
                )
                tail_start = qkv + tail_row * (3 * channels)
                tail_head = head_or_padding(tail_start, tail_inside, padding, HEAD_TILE)
                tail_key = load_head(tail_head + channels, tail < TOKENS, HEAD_SIZE)
                tail_scores = score(query, tail_key, tail_bias, scale, PRECISION)
                peak = tl.maximum(peak, tl.max(tail_scores, 1))

            weights = tl.exp2(main_scores - peak[:, None])
            total = tl.sum(weights, 1)
            value = load_head(main_head + 2 * channels, main < TOKENS, HEAD_SIZE)
            attended = multiply(weights.to(value.dtype), value, PRECISION)
            if TAIL > 0:
                tail_weights = tl.exp2(tail_scores - peak[:, None])
                total += tl.sum(tail_weights, 1)
                tail_value = load_head(tail_head + 2 * channels, tail < TOKENS, HEAD_SIZE)
                attended += multiply(tail_weights.to(value.dtype), tail_value, PRECISION)

            attended *= (1 / total)[:, None]
            target = head_at(out + row * channels + head * HEAD_SIZE, HEAD_TILE)
            store_head(target, attended, inside, HEAD_SIZE)
            statistic = (window * heads + head).to(tl.int64) * TOKENS + own
            tl.store(log_sums + statistic, peak + tl.log2(total), own < TOKENS)


@Kernel
def attend_backward(
    qkv, padding, table, out_grad, log_sums, deltas, qkv_grad, bias_grads,
    windows: tl.int32, batch: tl.int32, height: tl.int32, width: tl.int32,
    shift: tl.int32, heads: tl.int32, scale: tl.float32,
    WINDOW: tl.constexpr, HEAD_SIZE: tl.constexpr, HEAD_TILE: tl.constexpr,
    OWN: tl.constexpr, MAIN: tl.constexpr, TAIL: tl.constexpr, PRECISION: tl.constexpr,
    BY_KEYS: tl.constexpr,
):  # fmt: skip
    """Owning queries, it gives their gradients and the bias's; owning keys, those of k and v.

    The two roles are transposes of each other: (q, dO) against (k, v), or the reverse. Where one
    tile holds the whole window, the first role gives everything. Otherwise it leaves each query's
    sum of P * dP in `deltas` for the second.
    """
    TOKENS: tl.constexpr = WINDOW * WINDOW
    BLOCKS: tl.constexpr = (TOKENS + OWN - 1) // OWN
    WHOLE: tl.constexpr = deltas is None
    head = tl.program_id(0) // BLOCKS
    channels = heads * HEAD_SIZE
    qkv += head * HEAD_SIZE
    qkv_grad += head * HEAD_SIZE
    padding += head * HEAD_SIZE
    out_grad += head * HEAD_SIZE
    own = tl.program_id(0) % BLOCKS * OWN + tl.arange(0, OWN)
    present = own < TOKENS
    main = tl.arange(0, MAIN)
    main_bias_grad = tl.zeros((OWN, MAIN), tl.float32)
    if TAIL > 0:
        tail = MAIN + tl.arange(0, TAIL)
        tail_bias_grad = tl.zeros((OWN, TAIL), tl.float32)
    table += head

    run_first, run_last, first_kind, last_kind = own_run(
        windows, batch, height, width, shift, WINDOW
    )
    for kind in range(first_kind, last_kind + 1):
        kind_start, kind_end = kind_span(kind, batch, height, width, shift, WINDOW)
        main_bias = load_bias(table, own, main, BY_KEYS, kind, shift, heads, WINDOW)
        if TAIL > 0:
            tail_bias = load_bias(table, own, tail, BY_KEYS, kind, shift, heads, WINDOW)
        for window in range(tl.maximum(run_first, kind_start), tl.minimum(run_last + 1, kind_end)):
            image, top, left = place(kind, window - kind_start, height, width, shift, WINDOW)
            statistics = (window * heads + head).to(tl.int64) * TOKENS
            row, inside, grad_row = locate(image, top, left, own, batch, height, width, WINDOW)
            first_grad = tl.zeros((OWN, HEAD_TILE), tl.float32)
            second_grad = tl.zeros((OWN, HEAD_TILE), tl.float32)
            start = qkv + row * (3 * channels)
            if BY_KEYS:
                own_head = head_or_padding(start, inside, padding, HEAD_TILE)
                own_first = load_head(own_head + channels, present, HEAD_SIZE)
                own_second = load_head(own_head + 2 * channels, present, HEAD_SIZE)
            else:
                own_first = load_head(head_at(start, HEAD_TILE), inside, HEAD_SIZE)
                own_head = head_at(out_grad + row * channels, HEAD_TILE)
                own_second = load_head(own_head, inside, HEAD_SIZE)
                own_log_sum = tl.load(log_sums + statistics + own, present, other=0.0)[:, None]

            # Every tile's weights come before any gradient, because delta sums over them all.
            for is_tail in tl.static_range(1 + (TAIL > 0)):
                if is_tail:
                    other, bias = tail, tail_bias
                else:
                    other, bias = main, main_bias
                other_row, other_inside, _ = locate(
                    image, top, left, other, batch, height, width, WINDOW
                )
                other_start, exists = qkv + other_row * (3 * channels), other < TOKENS
                if BY_KEYS:
                    first = load_head(head_at(other_start, HEAD_TILE), other_inside, HEAD_SIZE)
                    other_head = head_at(out_grad + other_row * channels, HEAD_TILE)
                    second = load_head(other_head, other_inside, HEAD_SIZE)
                    log_sum = tl.load(log_sums + statistics + other, exists, other=0.0)[None, :]
                else:
                    other_head = head_or_padding(other_start, other_inside, padding, HEAD_TILE)
                    first = load_head(other_head + channels, exists, HEAD_SIZE)
                    second = load_head(other_head + 2 * channels, exists, HEAD_SIZE)
                    log_sum = own_log_sum
                weights = tl.exp2(score(own_first, first, bias, scale, PRECISION) - log_sum)
                weight_grads = multiply(own_second, tl.trans(second), PRECISION)
                if BY_KEYS:
                    delta = tl.load(deltas + statistics + other, exists, other=0.0)[None, :]
                    rounded = (weights * (weight_grads - delta)).to(first.dtype)
                    first_grad += multiply(rounded, first, PRECISION)
                    rounded = weights.to(first.dtype)
                    second_grad += multiply(rounded, second, PRECISION)
                elif is_tail:
                    tail_key, tail_weights, tail_weight_grads = first, weights, weight_grads
                else:
                    key, main_weights, main_weight_grads = first, weights, weight_grads

            if not BY_KEYS:
                if WHOLE and PRECISION == "tf32x3":
                    # The saved sum's rounding would show in fp32, where the terms cancel.
                    main_weights /= tl.where(present, tl.sum(main_weights, 1), 1.0)[:, None]
                own_delta = tl.sum(main_weights * main_weight_grads, 1)
                if TAIL > 0:
                    own_delta += tl.sum(tail_weights * tail_weight_grads, 1)
                    tl.store(deltas + statistics + own, own_delta, present)
                    tail_grads = tail_weights * (tail_weight_grads - own_delta[:, None])
                    tail_bias_grad += tail_grads
                    tail_grads = tail_grads.to(key.dtype)
                    first_grad = multiply(tail_grads, tail_key, PRECISION)
                score_grads = main_weights * (main_weight_grads - own_delta[:, None])
                main_bias_grad += score_grads
                score_grads = score_grads.to(key.dtype)
                first_grad += multiply(score_grads, key, PRECISION)

            # Padded tokens have rows of their own here, which the host sums into one gradient.
            target = head_at(qkv_grad + grad_row.to(tl.int64) * (3 * channels), HEAD_TILE)
            store_head(target + BY_KEYS * channels, first_grad * scale, present, HEAD_SIZE)
            if WHOLE:
                key_grad = multiply(tl.trans(score_grads), own_first, PRECISION)
                store_head(target + channels, key_grad * scale, present, HEAD_SIZE)
                main_weights = main_weights.to(key.dtype)
                second_grad = multiply(tl.trans(main_weights), own_second, PRECISION)
            if WHOLE or BY_KEYS:
                store_head(target + 2 * channels, second_grad, present, HEAD_SIZE)

    if not BY_KEYS:
        run = (tl.program_id(1) * heads + head).to(tl.int64)
        target_rows = bias_grads + (run * TOKENS + own[:, None]) * TOKENS
        tl.store(target_rows + main[None, :], main_bias_grad, present[:, None] & (main < TOKENS))
        if TAIL > 0:
            mask = present[:, None] & (tail < TOKENS)
            tl.store(target_rows + tail[None, :], tail_bias_grad, mask)


@Kernel
def gather_table_grad(
    bias_grads, table_grad,
    heads: tl.int32,
    WINDOW: tl.constexpr, QUERIES: tl.constexpr,
):  # fmt: skip
    """One program sums the pairs that share a table entry: repeatable, unlike atomics."""
    TOKENS: tl.constexpr = WINDOW * WINDOW
    entry, head = tl.program_id(0), tl.program_id(1)
    query = tl.arange(0, QUERIES)
    y = query // WINDOW + WINDOW - 1 - entry // (2 * WINDOW - 1)
    x = query % WINDOW + WINDOW - 1 - entry % (2 * WINDOW - 1)
    paired = (query < TOKENS) & (y >= 0) & (y < WINDOW) & (x >= 0) & (x < WINDOW)
    pair = (head * TOKENS + query) * TOKENS + y * WINDOW + x
    tl.store(table_grad + entry * heads + head, tl.sum(tl.load(bias_grads + pair, paired, 0.0)))

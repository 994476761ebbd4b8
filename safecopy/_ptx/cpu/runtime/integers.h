/* Integer operations for the formulas in `instructions.py`. Operands are extended to 64 bits. */
#pragma once

#include "launch.h"

typedef unsigned __int128 u128;

INLINE u64 low_bits(u64 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

/* Extends the low `width` bits of a value, where 0 < width <= 64. */
INLINE s64 extend(u64 value, int width, int is_signed) {
    return is_signed ? (s64)(value << (64 - width)) >> (64 - width) : value & low_bits(width);
}

/* The position of the highest set bit, or -1 if there is none. */
INLINE int highest_bit(u64 value) { return value ? 63 - __builtin_clzll(value) : -1; }

INLINE s64 saturate(s64 value, int bits) {
    s64 most = low_bits(bits - 1);
    return value > most ? most : value < ~most ? ~most : value;
}

/* Clamps a value to the range of an integer type. */
INLINE u64 clamp(__int128 value, int bits, int is_signed) {
    __int128 most = low_bits(bits - is_signed), least = is_signed ? ~most : 0;
    return value > most ? most : value < least ? least : value;
}

INLINE u64 high_product(u64 a, u64 b, int bits, int is_signed) {
    if (bits < 64) return (s64)(a * b) >> bits;
    return (is_signed ? (u128)((__int128)(s64)a * (s64)b) : (u128)a * b) >> 64;
}

INLINE s64 product24(u64 a, u64 b, int is_signed) {
    return extend(a, 24, is_signed) * extend(b, 24, is_signed);
}

INLINE u64 add_with_carry(u64 a, u64 b, u64 carry_in, u64 *carry_out, int bits) {
    u128 sum = (u128)(a & low_bits(bits)) + (b & low_bits(bits)) + carry_in;
    if (carry_out) *carry_out = sum >> bits & 1;
    return sum;
}

/* Each bit of the result is the entry of `table` that the same bits of a, b and c select. */
INLINE u64 lookup_bits(u64 a, u64 b, u64 c, u64 table) {
    u64 result = 0;
#pragma GCC unroll 8
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static inline u64 reverse_bits(u64 value) {
    value = (value >> 1 & 0x5555555555555555) | (value & 0x5555555555555555) << 1;
    value = (value >> 2 & 0x3333333333333333) | (value & 0x3333333333333333) << 2;
    value = (value >> 4 & 0x0F0F0F0F0F0F0F0F) | (value & 0x0F0F0F0F0F0F0F0F) << 4;
    return __builtin_bswap64(value);
}

INLINE u64 extract_bits(u64 value, int start, int width, int bits, int is_signed) {
    if (!width) return 0;
    if (start >= bits) return is_signed ? (s64)value >> 63 : 0;
    return extend(value >> start, width < bits - start ? width : bits - start, is_signed);
}

INLINE u64 insert_bits(u64 field, u64 value, int start, int width) {
    if (start >= 64) return value;
    u64 mask = low_bits(width) << start;
    return (value & ~mask) | (field << start & mask);
}

/* The position of the nth set bit from `base` upwards, or downwards for a negative n, or -1. */
static inline u32 nth_set_bit(u32 mask, u32 base, s32 n) {
    if (!n) return base < 32 && mask >> base & 1 ? base : -1;
    for (int step = n > 0 ? 1 : -1; base < 32; base += step)
        if (mask >> base & 1 && !(n -= step)) return base;
    return -1;
}

/* Each hexadecimal digit of the selector picks a byte, or with its top bit, that byte's sign. */
INLINE u64 permute_bytes(u64 bytes, u64 selector) {
    u64 result = 0;
#pragma GCC unroll 4
    for (int at = 0; at < 4; at++, selector >>= 4) {
        s8 byte = bytes >> selector % 8 * 8;
        result |= (u64)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * at;
    }
    return result;
}

/* The sum of the products of the fields of `a`, which have `width` bits, and the bytes of `b`. */
INLINE u64 dot_product(u64 a, int width, int a_is_signed, u64 b, int b_is_signed) {
    u64 sum = 0;
    for (int at = 0; at < 32 / width; at++)
        sum += extend(a >> width * at, width, a_is_signed) * extend(b >> 8 * at, 8, b_is_signed);
    return sum;
}

/* The absolute differences of the fields of `a` and `b`: packed in the same way, or else summed. */
static inline u64 distances(u64 a, int a_is_signed, u64 b, int b_is_signed, int width, int packed) {
    u64 result = 0;
    for (int at = 0; at < 32; at += width) {
        s64 difference = extend(a >> at, width, a_is_signed) - extend(b >> at, width, b_is_signed);
        result += (u64)__builtin_llabs(difference) << packed * at;
    }
    return result;
}

/* Floating-point formats and rounding, for the formulas in `instructions.py`.
 *
 * A register holds a float's bit pattern. The CPU does what it can do quickly and exactly: floats
 * and doubles that are rounded to nearest. Any other result is computed as a double and then
 * rounded by `narrow`, except for a double, for which the CPU's rounding mode is changed.
 */
#pragma once

#include <fenv.h>

#include "integers.h"

/* To nearest even, towards zero, down, up, and to nearest with ties away from zero. */
typedef enum { RN, RZ, RM, RP, RNA } Rounding;

typedef struct {
    int exponent_bits, mantissa_bits;
    u32 largest; /* the bit pattern of the largest finite number */
} Format;

#define FORMAT_f64 ((Format){11, 52}) /* only for `flush` */
#define FORMAT_f32 ((Format){8, 23, 0x7F7FFFFF})
#define FORMAT_tf32 ((Format){8, 10, 0x3FBFF})
#define FORMAT_f16 ((Format){5, 10, 0x7BFF})
#define FORMAT_bf16 ((Format){8, 7, 0x7F7F})
#define FORMAT_e5m2 ((Format){5, 2, 0x7B})
#define FORMAT_e4m3 ((Format){4, 3, 0x7E}) /* it has no infinity */

#define CAST_BITS(from, to, value) (((union { from in; to out; }){value}).out)

/* Calls the float or the double version of a function in libm, by the type of `a`. */
#define MATH(name, a, ...)                                                     \
    __builtin_choose_expr(sizeof(a) == 4, __builtin_##name##f(a, ##__VA_ARGS__), \
                          __builtin_##name(a, ##__VA_ARGS__))

/* These ignore one NaN, and take -0 to be less than +0. */
#define MINIMUM(a, b) (a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b)
#define MAXIMUM(a, b) (a > b || b != b || (a == b && !__builtin_signbit(a)) ? a : b)

INLINE float as_f32(u64 bits) { return CAST_BITS(u32, float, bits); }
INLINE double as_f64(u64 bits) { return CAST_BITS(u64, double, bits); }
/* A GPU gives one particular NaN for every single-precision result that is not a number. */
INLINE u64 from_f32(float x) { return x != x ? 0x7FFFFFFF : CAST_BITS(float, u32, x); }
INLINE u64 from_f32_with_any_nan(float x) { return CAST_BITS(float, u32, x); }
INLINE u64 from_f64(double x) { return CAST_BITS(double, u64, x); }

INLINE u64 sign_bit(Format format) { return 1ull << (format.exponent_bits + format.mantissa_bits); }
INLINE int bias(Format format) { return low_bits(format.exponent_bits - 1); }

/* Replaces a subnormal number by zero of the same sign. */
INLINE u64 flush(u64 bits, Format format) {
    u64 exponent = bits >> format.mantissa_bits & low_bits(format.exponent_bits);
    return exponent ? bits : bits & sign_bit(format);
}

static __attribute__((noinline, const, unused)) double widen(u64 bits, Format format) {
    u64 magnitude = bits & (sign_bit(format) - 1), one = 1ull << format.mantissa_bits;
    int exponent = magnitude / one;
    u64 significand = magnitude % one + (exponent ? one : 0);
    u64 scale = 1023 + exponent + !exponent - bias(format) - format.mantissa_bits;
    double value = magnitude <= format.largest ? (s64)significand * as_f64(scale << 52)
                   : magnitude % one           ? __builtin_nan("")
                                               : __builtin_inf();
    return bits & sign_bit(format) ? -value : value;
}

static __attribute__((noinline, const, unused)) u64 narrow(double x, Format format, Rounding rounding) {
    if (x != x) return sign_bit(format) - 1;
    u64 bits = from_f64(x), sign = bits >> 63 ? sign_bit(format) : 0;
    if (__builtin_isinf(x)) return sign | (format.largest + 1);
    int exponent = (int)(bits >> 52 & 2047) - 1023 + bias(format);
    u64 significand = (bits & low_bits(52)) | (u64)(x != 0) << 52;
    int shift = 52 - format.mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    shift = shift < 60 ? shift : 60;
    u64 kept = significand >> shift, lost = significand & low_bits(shift);
    u64 half = 1ull << (shift - 1);
    int is_away = rounding == (sign ? RM : RP), is_nearest = rounding == RN || rounding == RNA;
    kept += is_nearest ? lost + (rounding == RNA || kept % 2) > half : is_away && lost;
    /* The leading bit of `kept` adds 1 to the exponent, and so does a carry from rounding. */
    u64 magnitude = kept + (exponent > 1 ? (u64)(exponent - 1) << format.mantissa_bits : 0);
    return sign | (magnitude <= format.largest ? magnitude : format.largest + (is_nearest || is_away));
}

/* A result that has been rounded up to the smallest normal number is still flushed if it would be
 * below that number with one more bit of precision. `exact` is the result as a double. */
#define FLUSH_RESULT(rounded, exact, format, rounding)                                      \
    ({                                                                                      \
        u64 result = rounded, smallest = 1ull << format.mantissa_bits;       \
        int is_smallest = (result & (sign_bit(format) - 1)) == smallest;                    \
        if (RARELY(is_smallest) && narrow(2 * (exact), format, rounding) < result + smallest) \
            result -= smallest;                                                             \
        result;                                                                             \
    })

/* Adds two doubles. An inexact sum becomes whichever neighbouring double is odd, so that rounding
 * it to a narrower format gives the same result as rounding the exact sum. */
static inline double sum_rounded_to_odd(double a, double b, Rounding rounding) {
    double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
    if (sum == 0) return rounding == RM ? -(-a - b) : sum; /* rounding down makes x - x be -0 */
    if (!__builtin_isfinite(sum) || error == 0 || from_f64(sum) % 2) return sum;
    return as_f64(from_f64(sum) + ((error > 0) == (sum > 0) ? 1 : -1));
}

/* Evaluates a formula in doubles under a rounding mode. Its operands must be volatile variables,
 * so that the compiler cannot compute it before the mode is set. */
#define WITH_ROUNDING(rounding, formula)                                                   \
    ({                                                                                     \
        fesetround(rounding == RZ ? FE_TOWARDZERO : rounding == RM ? FE_DOWNWARD : FE_UPWARD); \
        volatile double result = (formula);                                                \
        fesetround(FE_TONEAREST);                                                          \
        result;                                                                            \
    })

/* The two halves of an integer, as doubles whose exact sum is the integer. */
#define HIGH_HALF(integer) ((double)((integer) >> 32) * 0x1p32)
#define LOW_HALF(integer) ((double)(u32)(integer))

/* `.sat` clamps to [0, 1] and turns NaN into 0. `.relu` clamps only below, and keeps NaN. */
#define SATURATE(x) ({ __typeof__(x) value = (x); value > 1 ? 1 : value > 0 ? value : 0; })
#define RELU(x) ({ __typeof__(x) value = (x); value <= 0 ? 0 : value; })

static inline double clamp_to_finite(double x, Format format) {
    double largest = widen(format.largest, format);
    return x > largest ? largest : x < -largest ? -largest : x;
}

/* Converts a whole number, and clamps it to the range of the integer type. */
INLINE u64 to_integer(double x, int bits, int is_signed, int is_from_double) {
    u64 most = low_bits(bits - is_signed);
    double limit = 2.0 * (most / 2 + 1);
    if (RARELY(x != x)) return is_from_double || bits == 64 ? extend(1ull << (bits - 1), bits, is_signed) : 0;
    if (x >= limit) return most;
    if (is_signed) return x < -limit ? ~most : (u64)(s64)x;
    return x < 0 ? 0 : (u64)x;
}

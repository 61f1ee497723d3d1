// As much of CUDA's bfloat16 as CuPy's uses: the upper half of a float, rounded to even.
#pragma once

struct __nv_bfloat16 {
  unsigned short bits;
  __nv_bfloat16() = default;
  __nv_bfloat16(float number) {
    unsigned all = __float_as_uint(number);
    bits = isnan(number) ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(bits << 16); }
};

inline bool __hisnan(__nv_bfloat16 x) { return isnan(float(x)); }
inline bool __hisinf(__nv_bfloat16 x) { return isinf(float(x)); }
#define __bfloat16_as_ushort same_bits<unsigned short, __nv_bfloat16>
#define __ushort_as_bfloat16 same_bits<__nv_bfloat16, unsigned short>

// As much of CUDA's half precision as CuPy's float16 uses.
#pragma once

struct __half_raw {
  unsigned short x;
};

struct half {
  _Float16 value;
  half() = default;
  half(double number) : value(number) {}
  half(__half_raw raw) : value(same_bits<_Float16>(raw)) {}
  operator float() const { return value; }
  operator __half_raw() const { return same_bits<__half_raw>(value); }
};

#define __half_as_ushort same_bits<unsigned short, half>
#define __ushort_as_half same_bits<half, unsigned short>

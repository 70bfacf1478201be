#pragma once

#include "cpu/kernels/atoms/unmasked.hpp"

namespace cubemm::cpu {
namespace {

inline constexpr int kSumRegisters = 12;

using NarrowU8 [[gnu::vector_size(kLanes)]] = uint8_t;
using NarrowU16 [[gnu::vector_size(2 * kLanes)]] = uint16_t;

CUBEMM_INLINE U32 load_pieces(const uint8_t* from, int64_t /*stride*/) { return load<U32>(from); }

CUBEMM_INLINE I16 widen_signed_bytes(const void* from) {
  using NarrowI8 [[gnu::vector_size(2 * kLanes)]] = int8_t;
  return __builtin_convertvector(load<NarrowI8>(from), I16);
}
CUBEMM_INLINE U32 widen_bytes(const void* from) {
  return __builtin_convertvector(load<NarrowU8>(from), U32);
}
CUBEMM_INLINE U32 widen_int16(const void* from) {
  return __builtin_convertvector(load<NarrowU16>(from), U32);
}
CUBEMM_INLINE void store_bytes(void* to, U32 x) { store(to, __builtin_convertvector(x, NarrowU8)); }
CUBEMM_INLINE void store_int16(void* to, U32 x) {
  store(to, __builtin_convertvector(x, NarrowU16));
}

CUBEMM_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return a * b + sum; }

CUBEMM_INLINE U16 subtract_to_zero(U16 a, U16 b) { return max(a, b) - b; }

/// Each product fits 16 bits, since the words hold int8 values.
CUBEMM_INLINE I32 add_int16_products(I16 a, I16 b) {
  const U32 products = as<U32>(a * b);
  return (as<I32>(products << 16) >> 16) + (as<I32>(products) >> 16);
}

template <class Entry, class Vector>
CUBEMM_INLINE Vector look_up(const Table<Entry>& table, Vector indexes) {
  Vector found{};
  CUBEMM_UNROLL
  for (int i = 0; i < kLengthOf<Vector>; ++i) found[i] = table.entries[indexes[i]];
  return found;
}

CUBEMM_INLINE U8 look_up_bytes(const Table<uint8_t>& table, U8 indexes) {
  return look_up(table, indexes & 15);
}

template <int kShift, const Table<uint16_t>& kTable>
CUBEMM_INLINE U16 look_up_int16(U16 indexes) {
  return look_up(kTable, indexes >> kShift & 15);
}

CUBEMM_INLINE bool any_zero_byte(U8 x) { return reduce_min(x)[0] == 0; }

}  // namespace
}  // namespace cubemm::cpu

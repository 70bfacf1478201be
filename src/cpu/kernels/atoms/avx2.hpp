#pragma once

#include <immintrin.h>

#include "cpu/kernels/atoms/unmasked.hpp"

#define CUBEMM_HAS_HALVES
#define CUBEMM_HAS_INT8_SUM

namespace cubemm::cpu {
namespace {

inline constexpr int kSumRegisters = 12;

template <class Vector>
CUBEMM_INLINE __m256i raw(Vector x) {
  return as<__m256i>(x);
}

CUBEMM_INLINE U32 load_pieces(const uint8_t* from, int64_t stride) {
  return as<U32>(_mm256_set_m128i(load<__m128i>(from + stride), load<__m128i>(from)));
}

CUBEMM_INLINE I16 widen_signed_bytes(const void* from) {
  return as<I16>(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}
CUBEMM_INLINE U32 widen_bytes(const void* from) {
  return as<U32>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}
CUBEMM_INLINE U32 widen_int16(const void* from) {
  return as<U32>(_mm256_cvtepu16_epi32(load<__m128i>(from)));
}
CUBEMM_INLINE __m128i narrow_to_words(U32 x) {
  return _mm_packus_epi32(_mm256_castsi256_si128(raw(x)), _mm256_extracti128_si256(raw(x), 1));
}
CUBEMM_INLINE void store_int16(void* to, U32 x) { store(to, narrow_to_words(x & 0xffff)); }
CUBEMM_INLINE void store_bytes(void* to, U32 x) {
  const __m128i words = narrow_to_words(x & 0xff);
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}
CUBEMM_INLINE F32 widen_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
template <int kHalf>
CUBEMM_INLINE F32 widen_half_of_pairs(U32 pairs) {
  const U16 apart = shuffle<EvensThenOdds<2 * kLanes>>(as<U16>(pairs), as<U16>(pairs));
  return _mm256_cvtph_ps(_mm256_extracti128_si256(raw(apart), kHalf));
}
CUBEMM_INLINE void store_halves(void* to, F32 x) {
  store(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

CUBEMM_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return _mm256_fmadd_ps(a, b, sum); }

CUBEMM_INLINE U16 subtract_to_zero(U16 a, U16 b) {
  return as<U16>(_mm256_subs_epu16(raw(a), raw(b)));
}

CUBEMM_INLINE I16 add_saturating(I16 a, I16 b) {
  return as<I16>(_mm256_adds_epi16(raw(a), raw(b)));
}

CUBEMM_INLINE U16 add_byte_products(U16 unsigned_bytes, U16 signed_bytes) {
  return as<U16>(_mm256_maddubs_epi16(raw(unsigned_bytes), raw(signed_bytes)));
}

CUBEMM_INLINE I32 add_int16_products(I16 a, I16 b) {
  return as<I32>(_mm256_madd_epi16(raw(a), raw(b)));
}

#define CUBEMM_HAS_BYTE_SHUFFLE
CUBEMM_INLINE U8 shuffle_bytes(U8 bytes, U8 indexes) {
  return as<U8>(_mm256_shuffle_epi8(raw(bytes), raw(indexes)));
}

CUBEMM_INLINE U8 look_up_bytes(const Table<uint8_t>& table, U8 indexes) {
  return shuffle_bytes(load<U8>(table.entries), indexes & 15);
}

/// Looks up the low and high bytes apart. The shifts 8 apart share both look-ups.
template <int kShift, const Table<uint16_t>& kTable>
CUBEMM_INLINE U16 look_up_int16(U16 indexes) {
  static constexpr Table<uint8_t> kLow([](int i) { return kTable.entries[i]; });
  static constexpr Table<uint8_t> kHigh([](int i) { return kTable.entries[i] >> 8; });
  const U8 nibbles = as<U8>(indexes >> (kShift % 8));
  const U16 low = as<U16>(look_up_bytes(kLow, nibbles));
  const U16 high = as<U16>(look_up_bytes(kHigh, nibbles));
  return kShift < 8 ? (low & 0x00ff) | high << 8 : low >> 8 | (high & 0xff00);
}

CUBEMM_INLINE bool any_zero_byte(U8 x) { return _mm256_movemask_epi8(raw(x == 0)) != 0; }

#if defined(__AVXVNNI__)
#define CUBEMM_HAS_INT8_DOT
CUBEMM_INLINE void dot_int8(U32& sum, U32 weights, U32 activations) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(activations));
}
#endif

}  // namespace
}  // namespace cubemm::cpu

#include "cpu/kernels/atoms/int8_sum.hpp"

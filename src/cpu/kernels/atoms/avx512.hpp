#pragma once

// GCC 12's own AVX-512 header initialises its undefined vectors from themselves.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "cpu/kernels/vector.hpp"

#define CUBEMM_HAS_HALVES
#define CUBEMM_HAS_INT8_SUM

namespace cubemm::cpu {
namespace {

inline constexpr int kSumRegisters = 24;

template <class Vector>
CUBEMM_INLINE __m512i raw(Vector x) {
  return as<__m512i>(x);
}

CUBEMM_INLINE __mmask64 first_bytes(int64_t count) {
  return count >= kVectorBytes ? ~__mmask64{} : (__mmask64{1} << count) - 1;
}
CUBEMM_INLINE U32 load_first(const void* from, int64_t bytes) {
  return as<U32>(_mm512_maskz_loadu_epi8(first_bytes(bytes), from));
}
CUBEMM_INLINE void store_first(void* to, U32 x, int64_t bytes) {
  _mm512_mask_storeu_epi8(to, first_bytes(bytes), raw(x));
}

CUBEMM_INLINE U32 load_pieces(const uint8_t* from, int64_t stride) {
  __m512i all = _mm512_broadcast_i32x4(load<__m128i>(from));
  all = _mm512_inserti32x4(all, load<__m128i>(from + stride), 1);
  all = _mm512_inserti32x4(all, load<__m128i>(from + 2 * stride), 2);
  return as<U32>(_mm512_inserti32x4(all, load<__m128i>(from + 3 * stride), 3));
}

CUBEMM_INLINE I16 widen_signed_bytes(const void* from) {
  return as<I16>(_mm512_cvtepi8_epi16(load<__m256i>(from)));
}
CUBEMM_INLINE U32 widen_bytes(const void* from) {
  return as<U32>(_mm512_cvtepu8_epi32(load<__m128i>(from)));
}
CUBEMM_INLINE U32 widen_int16(const void* from) {
  return as<U32>(_mm512_cvtepu16_epi32(load<__m256i>(from)));
}
CUBEMM_INLINE void store_bytes(void* to, U32 x) { store(to, _mm512_cvtepi32_epi8(raw(x))); }
CUBEMM_INLINE void store_int16(void* to, U32 x) { store(to, _mm512_cvtepi32_epi16(raw(x))); }
CUBEMM_INLINE F32 widen_halves(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
template <int kHalf>
CUBEMM_INLINE F32 widen_half_of_pairs(U32 pairs) {
  const U16 apart = shuffle<EvensThenOdds<2 * kLanes>>(as<U16>(pairs), as<U16>(pairs));
  return _mm512_cvtph_ps(kHalf == 0 ? _mm512_castsi512_si256(raw(apart))
                                    : _mm512_extracti64x4_epi64(raw(apart), 1));
}
CUBEMM_INLINE void store_halves(void* to, F32 x) {
  store(to, _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
}

CUBEMM_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return _mm512_fmadd_ps(a, b, sum); }

CUBEMM_INLINE U16 subtract_to_zero(U16 a, U16 b) {
  return as<U16>(_mm512_subs_epu16(raw(a), raw(b)));
}

CUBEMM_INLINE I16 add_saturating(I16 a, I16 b) {
  return as<I16>(_mm512_adds_epi16(raw(a), raw(b)));
}

CUBEMM_INLINE U16 add_byte_products(U16 unsigned_bytes, U16 signed_bytes) {
  return as<U16>(_mm512_maddubs_epi16(raw(unsigned_bytes), raw(signed_bytes)));
}

CUBEMM_INLINE I32 add_int16_products(I16 a, I16 b) {
  return as<I32>(_mm512_madd_epi16(raw(a), raw(b)));
}

#define CUBEMM_HAS_BYTE_SHUFFLE
CUBEMM_INLINE U8 shuffle_bytes(U8 bytes, U8 indexes) {
  return as<U8>(_mm512_shuffle_epi8(raw(bytes), raw(indexes)));
}

#define CUBEMM_HAS_FLOAT_LOOK_UP
CUBEMM_INLINE F32 look_up_floats(const Table<float>& table, U32 indexes) {
  return _mm512_permutexvar_ps(raw(indexes), load<__m512>(table.entries));
}

CUBEMM_INLINE U8 look_up_bytes(const Table<uint8_t>& table, U8 indexes) {
#if defined(__AVX512VBMI__)
  return as<U8>(_mm512_permutexvar_epi8(raw(indexes), load<__m512i>(table.entries)));
#else
  return shuffle_bytes(load<U8>(table.entries), indexes & 15);
#endif
}

#if defined(__AVX512VBMI__)
#define CUBEMM_HAS_WIDE_LOOK_UP
struct alignas(kVectorBytes) WideTable {
  uint8_t entries[2 * kVectorBytes];
};

CUBEMM_INLINE U8 look_up_wide(const WideTable& table, U8 indexes) {
  return as<U8>(_mm512_permutex2var_epi8(load<__m512i>(table.entries), raw(indexes),
                                         load<__m512i>(table.entries + kVectorBytes)));
}
#endif

template <int kShift, const Table<uint16_t>& kTable>
CUBEMM_INLINE U16 look_up_int16(U16 indexes) {
  return as<U16>(_mm512_permutexvar_epi16(raw(indexes >> kShift), load<__m512i>(kTable.entries)));
}

CUBEMM_INLINE bool any_zero_byte(U8 x) { return _mm512_testn_epi8_mask(raw(x), raw(x)) != 0; }

// The dot products are assembly because GCC 12 copies the accumulator around their intrinsics.

#if defined(__AVX512BF16__)
#define CUBEMM_HAS_BF16_DOT
CUBEMM_INLINE void dot_bf16(F32& sum, U32 weights, U32 activations) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
}

#define CUBEMM_HAS_BF16_STORE
CUBEMM_INLINE void store_bf16_sums(void* to, F32 sums, int64_t count) {
  const auto lanes = static_cast<__mmask16>(count >= kLanes ? ~0U : (1U << count) - 1);
  _mm256_mask_storeu_epi16(to, lanes, as<__m256i>(_mm512_cvtneps_pbh(sums)));
}
#endif

#if defined(__AVX512VNNI__)
#define CUBEMM_HAS_INT8_DOT
CUBEMM_INLINE void dot_int8(U32& sum, U32 weights, U32 activations) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
}
#endif

}  // namespace
}  // namespace cubemm::cpu

#include "cpu/kernels/atoms/int8_sum.hpp"

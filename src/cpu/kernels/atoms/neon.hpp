#pragma once

#include <arm_neon.h>

#include "cpu/kernels/atoms/unmasked.hpp"

#define CUBEMM_HAS_HALVES

namespace cubemm::cpu {
namespace {

/// Half of the registers: no operand can stay in memory, so decoders need the rest.
inline constexpr int kSumRegisters = 16;

CUBEMM_INLINE U32 load_pieces(const uint8_t* from, int64_t /*stride*/) { return load<U32>(from); }

CUBEMM_INLINE I16 widen_signed_bytes(const void* from) { return vmovl_s8(load<int8x8_t>(from)); }
CUBEMM_INLINE U32 widen_bytes(const void* from) {
  return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(from)))));
}
CUBEMM_INLINE U32 widen_int16(const void* from) { return vmovl_u16(load<uint16x4_t>(from)); }
CUBEMM_INLINE void store_bytes(void* to, U32 x) {
  const uint16x4_t words = vmovn_u32(x);
  store(to, as<uint32x2_t>(vmovn_u16(vcombine_u16(words, words)))[0]);
}
CUBEMM_INLINE void store_int16(void* to, U32 x) { store(to, vmovn_u32(x)); }
CUBEMM_INLINE F32 widen_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
template <int kHalf>
CUBEMM_INLINE F32 widen_half_of_pairs(U32 pairs) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(pairs >> (16 * kHalf))));
}
CUBEMM_INLINE void store_halves(void* to, F32 x) { store(to, vcvt_f16_f32(x)); }

CUBEMM_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return vfmaq_f32(sum, a, b); }

CUBEMM_INLINE U16 subtract_to_zero(U16 a, U16 b) { return vqsubq_u16(a, b); }

CUBEMM_INLINE I16 add_saturating(I16 a, I16 b) { return vqaddq_s16(a, b); }

/// Each product fits 16 bits, since the words hold int8 values.
CUBEMM_INLINE I32 add_int16_products(I16 a, I16 b) { return vpaddlq_s16(a * b); }

#define CUBEMM_HAS_BYTE_SHUFFLE
CUBEMM_INLINE U8 shuffle_bytes(U8 bytes, U8 indexes) { return vqtbl1q_u8(bytes, indexes); }

CUBEMM_INLINE U8 look_up_bytes(const Table<uint8_t>& table, U8 indexes) {
  return shuffle_bytes(load<U8>(table.entries), indexes & 15);
}

/// Word i is bytes 2i and 2i + 1 of a table that fills two registers.
template <int kShift, const Table<uint16_t>& kTable>
CUBEMM_INLINE U16 look_up_int16(U16 indexes) {
  const U16 bytes = (indexes >> kShift & 15) * 0x0202 + 0x0100;
  const uint8x16x2_t table{{load<U8>(kTable.entries), load<U8>(kTable.entries + 8)}};
  return as<U16>(vqtbl2q_u8(table, as<U8>(bytes)));
}

CUBEMM_INLINE bool any_zero_byte(U8 x) { return vminvq_u8(x) == 0; }

#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define CUBEMM_HAS_BF16_DOT
/// Rounds to odd, which errs by up to a whole last place. It rounds once for each pair on the way
/// to the total, so that stays within the contract.
CUBEMM_INLINE void dot_bf16(F32& sum, U32 weights, U32 activations) {
  sum = vbfdotq_f32(sum, vreinterpretq_bf16_u32(weights), vreinterpretq_bf16_u32(activations));
}
#endif

#if defined(__ARM_FEATURE_DOTPROD)
#define CUBEMM_HAS_INT8_SUM
#define CUBEMM_HAS_INT8_DOT
#define CUBEMM_HAS_SIGNED_WEIGHTS
CUBEMM_INLINE void dot_int8(U32& sum, U32 weights, U32 activations) {
  sum = as<U32>(vdotq_s32(as<I32>(sum), as<int8x16_t>(weights), as<int8x16_t>(activations)));
}
#endif

}  // namespace
}  // namespace cubemm::cpu

#if defined(CUBEMM_HAS_INT8_SUM)
#include "cpu/kernels/atoms/int8_sum.hpp"
#endif

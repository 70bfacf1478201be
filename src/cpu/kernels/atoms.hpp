// The few operations that vector extensions cannot express, for the instruction set being compiled.
//
//   kSumRegisters                          the size of the largest register tile
//   load_first, store_first                a vector's first bytes; the rest load as zero
//   load_pieces                            each 16 bytes of a vector from an address of its own
//   widen_bytes, widen_int16               load kLanes 8- or 16-bit integers
//   store_bytes, store_int16               the reverse
//   widen_signed_bytes                     load 2 kLanes int8 as int16
//   widen_halves, store_halves,            fp16, with CUBEMM_HAS_HALVES
//   widen_half_of_pairs
//   multiply_add                           fused where the hardware can
//   subtract_to_zero                       saturating, on uint16
//   add_saturating                         on int16; with CUBEMM_HAS_INT8_SUM
//   add_byte_products                      unsigned times signed bytes, summed in pairs; x86 only
//   add_int16_products                      int16, summed in pairs
//   look_up_bytes                          by each byte's low four bits
//   look_up_wide                           with CUBEMM_HAS_WIDE_LOOK_UP; by the low seven bits
//   look_up_int16<kShift>                  by the four bits at kShift in each int16
//   look_up_floats                         with CUBEMM_HAS_FLOAT_LOOK_UP; by a lane's low four bits
//   shuffle_bytes                          with CUBEMM_HAS_BYTE_SHUFFLE; within each 16 bytes,
//                                          where an index of 128 or more gives zero
//   any_zero_byte
//   Int8Sum                                with CUBEMM_HAS_INT8_SUM
//   dot_int8                               with CUBEMM_HAS_INT8_DOT; four byte products in a lane,
//                                          of unsigned weights unless CUBEMM_HAS_SIGNED_WEIGHTS
//   dot_bf16                               with CUBEMM_HAS_BF16_DOT
//   store_bf16_sums                        with CUBEMM_HAS_BF16_STORE; rounds sums
#pragma once

#if defined(__AVX512BW__)
#include "cpu/kernels/atoms/avx512.hpp"
#elif defined(__AVX2__)
#include "cpu/kernels/atoms/avx2.hpp"
#elif defined(__aarch64__) && !defined(CUBEMM_PORTABLE)
#include "cpu/kernels/atoms/neon.hpp"
#else
#include "cpu/kernels/atoms/portable.hpp"
#endif

namespace cubemm::cpu {
namespace {

CUBEMM_INLINE bool any_above(U8 x, uint8_t limit) { return any_zero_byte(as<U8>(x <= limit)); }

}  // namespace
}  // namespace cubemm::cpu

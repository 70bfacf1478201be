// The few operations that vector extensions cannot express, for the instruction set being compiled.
//
//   kTileRows, kTileVectors, kStreamRows   the register tile, and its height while decoding
//   widen_bytes, widen_words               load kLanes 8- or 16-bit integers
//   store_bytes, store_words               the reverse
//   widen_halves, store_halves             fp16, where CUBEMM_HAS_F16C is defined
//   multiply_add                           fused where the hardware can
//   subtract_to_zero                       saturating, on words
//   add_byte_products                      unsigned times signed bytes, summed in pairs
//   look_up_bytes                          by each byte's low four bits
//   look_up_words<kShift>                  by the four bits at kShift in each word
//   any_zero_byte
//   Int8Sum, dot_bf16                      where the instruction set has that family
#pragma once

#if defined(__AVX512BW__)
#include "cpu/simd/atoms/avx512.hpp"
#elif defined(__AVX2__)
#include "cpu/simd/atoms/avx2.hpp"
#else
#include "cpu/simd/atoms/portable.hpp"
#endif

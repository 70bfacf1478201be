// The ways to multiply, as micro_kernel.hpp and copy_in.hpp describe them. Each exists where the
// instruction set's atoms allow it.
#pragma once

#include "cpu/kernels/lay_out_int8.hpp"

namespace cubemm::cpu {
namespace {

/// What the Dots share unless they say otherwise.
struct DotDefaults {
  static constexpr int kBlockLength = kScaleBlock;
  static constexpr bool kScalesBlocks = false;
  static constexpr bool kMultipliesScales = false;
  static constexpr bool kTakesWholeBlocks = false;
  static constexpr std::optional<DType> kNative{};
  static constexpr uint32_t kWeightFlip = 0;
  static constexpr int kDecodingSums = kSumRegisters * 2 / 3;
  static constexpr int kMostDecodingRows = kSumRegisters > 16 ? 32 : 8;
};

/// Sums float32. Activations come with their scales applied, and a decoder may defer its own.
struct FloatDot : DotDefaults {
  using Sum = F32;

  static constexpr int lift(DType activations) { return float_lift(activations); }
  CUBEMM_INLINE static F32 start(const uint8_t* /*block*/) { return F32{}; }
  template <class Scales>
  CUBEMM_INLINE static U32 load_scales(const uint8_t* scales) {
    return Scales::as_floats(scales);
  }
  template <class Scales>
  CUBEMM_INLINE static F32 finish(F32 total, F32 sum, U32 weight_scale, const uint8_t* /*block*/) {
    return multiply_add(sum, as<F32>(weight_scale), total);
  }
};

struct Fp32Dot : FloatDot {
  template <DType kType>
  using Decoder = FloatDecoder<kType>;
  static constexpr int kSteps = kScaleBlock;
  static constexpr int kBlockBytes = kFp32BlockBytes;
  static constexpr auto kLayOut = lay_out_fp32;
  static constexpr DType kNative = DType::kFloat32;

  static constexpr bool takes_activations(DType type) {
    return is_mx(type) || is_float(type) || type == DType::kInt8;
  }
  static constexpr bool takes_weights(DType type) { return has_scales(type) || is_float(type); }
  template <DType kType>
  CUBEMM_INLINE static U32 widen(const uint8_t* source) {
    return as<U32>(widen_floats<kType>(source));
  }
  CUBEMM_INLINE static void add(F32& sum, U32 weights, U32 activations) {
    sum = multiply_add(as<F32>(weights), as<F32>(activations), sum);
  }
};

#if defined(CUBEMM_HAS_BF16_DOT)
struct Bf16Dot : FloatDot {
  template <DType kType>
  using Decoder = PairDecoder<kType>;
  static constexpr int kSteps = kScaleBlock / 2;
  static constexpr int kBlockBytes = kBf16BlockBytes;
  static constexpr auto kLayOut = lay_out_bf16;
  static constexpr DType kNative = DType::kBFloat16;
  // Decoding runs on pipes that the dot leaves idle, and costs less than storing its result.
  static constexpr int kDecodingSums = kSumRegisters;
  static constexpr int kMostDecodingRows = INT32_MAX;

  static constexpr bool takes_activations(DType type) {
    return is_mx(type) || type == DType::kBFloat16;
  }
  static constexpr bool takes_weights(DType type) {
    return has_scales(type) || type == DType::kBFloat16;
  }
  template <DType>
  CUBEMM_INLINE static U32 widen(const uint8_t* source) {
    return load<U32>(source);
  }
  CUBEMM_INLINE static void add(F32& sum, U32 weights, U32 activations) {
    dot_bf16(sum, weights, activations);
  }
};

/// int8 activations for FP8 and bf16 weights. The integers are exact in bf16, though their products
/// with a float32 scale are not, so that scale multiplies each block's sum.
struct ScaledBf16Dot : Bf16Dot {
  template <DType kType>
  using Decoder = std::conditional_t<has_scales(kType), PairDecoder<kType>, DecodedBlocks<false>>;
  static constexpr int kBlockBytes = sizeof(PairBlock);
  static constexpr bool kScalesBlocks = true;
  static constexpr auto kLayOut = lay_out_scaled_bf16;
  static constexpr std::optional<DType> kNative{};

  static constexpr int lift(DType /*activations*/) { return kScaleLift + kUnitLift; }
  static constexpr bool takes_activations(DType type) { return type == DType::kInt8; }
  static constexpr bool takes_weights(DType type) {
    return Bf16Dot::takes_weights(type) && !element_of(type).is_integral();
  }
  template <class Scales>
  CUBEMM_INLINE static F32 finish(F32 total, F32 sum, U32 /*weight_scale*/, const uint8_t* block) {
    return multiply_add(sum, splat<F32>(load<float>(block + offsetof(PairBlock, scale))), total);
  }
};
#endif

/// Dense int8 as pairs of int16, where no instruction sums full bytes without saturating.
struct Int16Dot : DotDefaults {
  using Sum = U32;
  template <DType>
  using Decoder = Int16Pairs;
  static constexpr int kSteps = kScaleBlock / 2;
  static constexpr int kBlockBytes = 2 * kScaleBlock;

  static constexpr bool takes_activations(DType type) { return type == DType::kInt8; }
  static constexpr bool takes_weights(DType type) { return type == DType::kInt8; }
  template <DType>
  CUBEMM_INLINE static U32 widen(const uint8_t* source) {
    return as<U32>(widen_signed_bytes(source));
  }
  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    sum += as<U32>(add_int16_products(as<I16>(weights), as<I16>(activations)));
    pin(sum);  // reordering these additions would spill the whole tile
  }
};

#if defined(CUBEMM_HAS_INT8_SUM)
/// Dense int8 as quads, where Int8Sum takes full bytes.
struct QuadDot : DotDefaults {
  using Sum = U32;
  template <DType>
  using Decoder = std::conditional_t<kQuadFlip == 0, SignedQuads, Decoded>;
  static constexpr int kBlockLength = 2 * kScaleBlock;
  static constexpr int kSteps = kBlockLength / 4;
  static constexpr int kBlockBytes = kBlockLength;
  static constexpr uint32_t kWeightFlip = kQuadFlip;
  static constexpr int kDecodingSums = kSumRegisters;
  static constexpr int kMostDecodingRows = INT32_MAX;

  static constexpr bool takes_activations(DType type) { return type == DType::kInt8; }
  static constexpr bool takes_weights(DType type) { return type == DType::kInt8; }
  template <DType>
  CUBEMM_INLINE static U32 widen(const uint8_t* source) {
    return load<U32>(source);
  }
  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    Int8Sum::add(sum, weights, activations);
  }
};

/// Sums each block exactly in integers, then scales it into the float32 total.
struct IntegerBlockDot : DotDefaults {
  using Sum = U32;
  static constexpr bool kScalesBlocks = true;
  static constexpr bool kMultipliesScales = true;  // the activations' by the weights'

  static constexpr int lift(DType activations) { return integer_lift(activations); }
  static constexpr bool takes_activations(DType type) {
    return type == DType::kInt8 || (is_mx(type) && element_of(type).is_integral());
  }
  template <class Scales>
  CUBEMM_INLINE static U32 load_scales(const uint8_t* scales) {
    return Scales::for_product(scales);
  }
  template <class Scales>
  CUBEMM_INLINE static F32 add_scaled(F32 total, I32 sum, U32 weight_scale,
                                      const uint8_t* negated_scale) {
    return multiply_add(-to_float(sum), Scales::product(weight_scale, negated_scale), total);
  }
};

struct Int8Dot : IntegerBlockDot {
  template <DType kFormat>
  using Decoder = Quads<kFormat>;
  static constexpr int kSteps = kScaleBlock / 4;
  static constexpr int kBlockBytes = sizeof(Int8Block);
  static constexpr bool kTakesWholeBlocks = true;
  // Without a dot instruction every port is busy, so a taller tile's fewer loads and decodes show.
  static constexpr int kDecodingSums = kSumRegisters > 16               ? 12
                                       : Int8Sum::kLargestWeight == 128 ? 8
                                                                        : 10;
  static constexpr int kMostDecodingRows = kSumRegisters > 16 ? INT32_MAX : 8;
  static constexpr auto kLayOut = lay_out_int8<Int8Sum>;

  static constexpr bool takes_weights(DType type) {
    return element_of(type).is_integral() && largest_units(type) <= Int8Sum::kLargestWeight;
  }
  CUBEMM_INLINE static U32 start(const uint8_t* block) {
    return splat<U32>(load<uint32_t>(block + offsetof(Int8Block, start)));
  }
  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    Int8Sum::add(sum, weights, activations);
  }
  template <class Scales>
  CUBEMM_INLINE static F32 finish(F32 total, U32 sum, U32 weight_scale, const uint8_t* block) {
    return add_scaled<Scales>(total, Int8Sum::finish(sum), weight_scale,
                              block + offsetof(Int8Block, scale));
  }
};

/// The same for 8-bit weights as pairs of int16, where Int8Sum cannot take full bytes.
struct ScaledInt16Dot : IntegerBlockDot {
  template <DType kFormat>
  using Decoder = UnitInt16Pairs<kFormat>;
  static constexpr int kSteps = kScaleBlock / 2;
  static constexpr int kBlockBytes = sizeof(PairBlock);
  static constexpr bool kTakesWholeBlocks = kSumRegisters <= 16;
  static constexpr int kMostDecodingRows = kSumRegisters > 16 ? INT32_MAX : 8;
  static constexpr auto kLayOut = lay_out_scaled_int16;

  static constexpr bool takes_weights(DType type) { return element_of(type).twos_complement; }
  CUBEMM_INLINE static U32 start(const uint8_t* /*block*/) { return U32{}; }
  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    Int16Dot::add(sum, weights, activations);
  }
  template <class Scales>
  CUBEMM_INLINE static F32 finish(F32 total, U32 sum, U32 weight_scale, const uint8_t* block) {
    return add_scaled<Scales>(total, as<I32>(sum), weight_scale,
                              block + offsetof(PairBlock, scale));
  }
};
#endif

}  // namespace
}  // namespace cubemm::cpu

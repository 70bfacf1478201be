// One Mmad on operands that are already in L0. It needs the cube engine.
#pragma once

#include <concepts>

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/local_tensor.hpp"

namespace cubemm::cube {

namespace arch {
struct AtlasA2 : std::integral_constant<int, kAtlasA2> {};
struct Ascend950 : std::integral_constant<int, kAscend950> {};
}  // namespace arch

/// How an operand lay before L0. Only the choice of kDirectionAlign and disableGemv depends on it.
namespace layout_tags {
struct RowMajor {};
struct ColumnMajor {};
struct zZ {};
struct zN {};
struct nZ {};
struct VectorLayout {};
}  // namespace layout_tags

template <class Element_, class Layout_>
struct GemmType {
  using Element = Element_;
  using Layout = Layout_;
};

template <class ArchTag_, class AType_, class BType_, class BiasType_>
struct TileMmad {
  using ArchTag = ArchTag_;
  using ElementA = typename AType_::Element;
  using ElementB = typename BType_::Element;
  using LayoutA = typename AType_::Layout;
  using ElementAccumulator = std::conditional_t<std::same_as<ElementA, int8_t>, int32_t, float>;

  static constexpr bool kIsAtlasA2 = std::same_as<ArchTag, arch::AtlasA2>;
  static_assert(kIsAtlasA2 || std::same_as<ArchTag, arch::Ascend950>,
                "The architecture is Arch::AtlasA2 or Arch::Ascend950.");
  static_assert(is_dense_pair(kElementType<ElementA>, kElementType<ElementB>),
                "TileMmad takes half, bfloat16_t, float or int8_t, the same for A and B.");

  static constexpr bool kDirectionAlign =
      kIsAtlasA2 && std::same_as<ElementA, float> &&
      (std::same_as<LayoutA, layout_tags::ColumnMajor> || std::same_as<LayoutA, layout_tags::nZ>);
  static constexpr bool disableGemv =
      !kIsAtlasA2 && !std::same_as<LayoutA, layout_tags::VectorLayout>;

  /// C = A B, or without `initC` C += A B.
  void operator()(const LocalTensor<ElementAccumulator>& l0CTensor,
                  const LocalTensor<ElementA>& l0ATensor, const LocalTensor<ElementB>& l0BTensor,
                  uint32_t m, uint32_t n, uint32_t k, bool initC = true, uint8_t unitFlag = 0,
                  Site site = Site::current()) const {
    tile_mmad(core(), operands_of(l0CTensor, l0ATensor, l0BTensor),
              params_of(m, n, k, initC, unitFlag), site);
  }

  /// C = bias + A B, whatever `initC` is.
  void operator()(const LocalTensor<ElementAccumulator>& l0CTensor,
                  const LocalTensor<ElementA>& l0ATensor, const LocalTensor<ElementB>& l0BTensor,
                  const LocalTensor<ElementAccumulator>& l0BiasTensor, uint32_t m, uint32_t n,
                  uint32_t k, [[maybe_unused]] bool initC = true, uint8_t unitFlag = 0,
                  Site site = Site::current()) const {
    static_assert(!std::is_void_v<BiasType_>, "A TileMmad whose BiasType is void takes no bias.");
    MmadOperands operands = operands_of(l0CTensor, l0ATensor, l0BTensor);
    operands.bias = l0BiasTensor.address_in(Memory::kBias);
    tile_mmad(core(), operands, params_of(m, n, k, /*initC=*/false, unitFlag), site);
  }

  /// The operands as the Mmad lays them out, for `Core::load` and `Core::copy_out`.
  static LocalMatrix left(const LocalTensor<ElementA>& l0A, int64_t m, int64_t k) {
    return left_matrix(core().chip(), l0A.address_in(Memory::kL0A), kElementType<ElementA>,
                       params_of(m, 1, k, true, 0));
  }
  static LocalMatrix right(const LocalTensor<ElementB>& l0B, int64_t k, int64_t n) {
    return right_matrix(l0B.address_in(Memory::kL0B), kElementType<ElementB>, k, n);
  }
  static LocalMatrix sums(const LocalTensor<ElementAccumulator>& l0C, int64_t m, int64_t n) {
    return accumulator_matrix(l0C.address_in(Memory::kL0C), kElementType<ElementAccumulator>, m, n);
  }

 private:
  static Core& core() {
    Core& core = current_core();
    if (core.chip().arch == ArchTag::value) return core;
    fail("the TileMmad is for architecture ", ArchTag::value, "; expected ", core.chip().arch,
         ", that of the ", core.chip().name);
  }

  static MmadOperands operands_of(const LocalTensor<ElementAccumulator>& c,
                                  const LocalTensor<ElementA>& a, const LocalTensor<ElementB>& b) {
    return {kElementType<ElementA>, kElementType<ElementB>, c.address_in(Memory::kL0C),
            a.address_in(Memory::kL0A), b.address_in(Memory::kL0B)};
  }

  static MmadParams params_of(int64_t m, int64_t n, int64_t k, bool initC, uint8_t unitFlag) {
    return {m, n, k, initC, unitFlag, kDirectionAlign, disableGemv, block_context().hf32};
  }
};

/// An Mmad whose elements have a scale for each 32 of K, which lie as `scale_matrix` says.
struct MmadTraitMX {
  using ElementScale = MxByte<DType::kE8M0>;

  template <class ElementA, class ElementB>
  static void Mmad(const LocalTensor<float>& l0C, const LocalTensor<ElementA>& l0A,
                   const LocalTensor<ElementB>& l0B, const LocalTensor<ElementScale>& scaleA,
                   const LocalTensor<ElementScale>& scaleB, const MmadParams& params,
                   Site site = Site::current()) {
    static_assert(is_mx_pair(kElementType<ElementA>, kElementType<ElementB>),
                  "MmadTraitMX takes two FP4 types or two FP8 types.");
    tile_mmad(current_core(),
              {kElementType<ElementA>, kElementType<ElementB>, l0C.address_in(Memory::kL0C),
               l0A.address_in(Memory::kL0A), l0B.address_in(Memory::kL0B), std::nullopt,
               scaleA.address_in(Memory::kScaleA), scaleB.address_in(Memory::kScaleB)},
              params, site);
  }
};

}  // namespace cubemm::cube

// The two documented BlockMmads. They run on the engine of the kernel's launch.
#pragma once

#include <concepts>
#include <utility>

#include "cubemm/ascend/components/policies.hpp"
#include "cubemm/ascend/components/tensor_block.hpp"
#include "cubemm/ascend/components/tile_mmad.hpp"
#include "cubemm/ascend/tensor/tensor.hpp"

namespace cubemm {

template <class DispatchPolicy_, class AType_, class LayoutA_, class BType_, class LayoutB_,
          class CType_, class LayoutC_, class BiasType_, class LayoutBias_>
class BlockMmad {
  static_assert(!std::same_as<DispatchPolicy_, DispatchPolicy_>,
                "BlockMmad takes the policy MatmulMultiBlockBasic or GroupedMatmulWithScaleMx.");
};

/// What both have in common.
template <class DispatchPolicy_, class AType_, class LayoutA_, class BType_, class LayoutB_,
          class CType_, class LayoutC_, class BiasType_, class LayoutBias_>
class BlockMmadBase {
 public:
  using DispatchPolicy = DispatchPolicy_;
  using AType = AType_;
  using BType = BType_;
  using CType = CType_;
  using BiasType = BiasType_;
  using LayoutA = LayoutA_;
  using LayoutB = LayoutB_;
  using LayoutC = LayoutC_;
  using LayoutBias = LayoutBias_;

  static constexpr bool transA = IsTrans<LayoutA>::value;
  static constexpr bool transB = IsTrans<LayoutB>::value;
  static constexpr bool weightNZFormat = IsWeightNz<LayoutB>::value;
  static constexpr OperandTypes kTypes{kElementType<AType>, kElementType<BType>,
                                       kElementType<BiasType>, transA, transB};

  static_assert(suits_sums_of(kTypes.a, kElementType<CType>) &&
                    suits_sums_of(kTypes.a, kTypes.bias),
                "C and the bias are int32_t for int8_t operands, and float types otherwise.");
  static_assert(std::same_as<LayoutC, NDLayoutPtn> && std::same_as<LayoutBias, NDLayoutPtn>,
                "C and the bias have the ND layout.");
  static_assert(LayoutA::kPattern.storage != Storage::kPaired &&
                    LayoutB::kPattern.storage != Storage::kPaired,
                "A and B have the layout ND, DN, NZ or ZN, and not one of scales.");

 protected:
  template <class T, class Ptn, class TensorType>
  static const Matrix& matrix_of(const TensorType& tensor) {
    static_assert(std::same_as<std::remove_const_t<typename TensorType::Element>, T>,
                  "Each tensor has the element type that its BlockMmad was assembled with.");
    static_assert(std::derived_from<typename TensorType::LayoutPtn, Ptn>,
                  "Each tensor has the layout that its BlockMmad was assembled with.");
    return tensor;
  }

  template <class TensorA, class TensorB, class TensorBias, class TensorC>
  static TensorProduct tile_of(const TensorA& a, const TensorB& b, const TensorBias& bias,
                               const TensorC& c, const Matrix& scale_a = {},
                               const Matrix& scale_b = {}) {
    static_assert(!std::is_const_v<typename TensorC::Element>, "C's tensor is not const.");
    TensorProduct tile{{matrix_of<AType, LayoutA>(a), scale_a},
                       {matrix_of<BType, LayoutB>(b).transposed(), scale_b.transposed()},
                       matrix_of<BiasType, LayoutBias>(bias),
                       matrix_of<CType, LayoutC>(c)};
    if constexpr (kIsPacked<TensorB>) tile.b.packed = &b.packed();
    return tile;
  }

  template <class TensorType>
  static constexpr bool kIsPacked = requires(TensorType tensor) { tensor.packed(); };

  TensorBlock block_{kTypes, DispatchPolicy::kFullLoad};
};

struct BlockMmadBasicParams {
  GmAddress aGmAddr{nullptr};
  GmAddress bGmAddr{nullptr};
  GmAddress cGmAddr{nullptr};
  /// Null for no bias.
  GmAddress biasGmAddr{nullptr};
  // Reserved.
  GmAddress groupListGmAddr{nullptr};
  GmAddress workspaceGmAddr{nullptr};
  uint64_t ml1{0};
  uint64_t nl1{0};
  uint64_t kl1{0};
  uint32_t ml0{0};
  uint32_t nl0{0};
  uint32_t kl0{0};
  uint32_t l1Stages{1};
  uint16_t l0cStages{1};
};

template <uint64_t kMode, uint64_t kFusedOp, class Schedule, uint64_t kNonContiguous, class A,
          class PtnA, class B, class PtnB, class C, class PtnC, class Bias, class PtnBias>
class BlockMmad<MatmulMultiBlockBasic<kMode, kFusedOp, Schedule, kNonContiguous>, A, PtnA, B, PtnB,
                C, PtnC, Bias, PtnBias>
    : public BlockMmadBase<MatmulMultiBlockBasic<kMode, kFusedOp, Schedule, kNonContiguous>, A,
                           PtnA, B, PtnB, C, PtnC, Bias, PtnBias> {
 public:
  using TupleShape = Shape4;
  using TupleL1L0Shape = Shape6;
  using TileShape = Shape3;
  using Params = BlockMmadBasicParams;

  static constexpr uint64_t NON_CONTIGIOUS_TYPE = kNonContiguous;
  static constexpr uint64_t NON_CONTIGUOUS_TYPE = kNonContiguous;
  static constexpr int MTE1_MTE2_EVENT_ID_NUM = kMaxL1Stages;
  static constexpr auto kActivation = static_cast<Activation>(kFusedOp);

  static_assert(is_dense_pair(kElementType<A>, kElementType<B>),
                "The basic block takes half, bfloat16_t, float or int8_t, the same for A and B.");
  static_assert(suits_sums_of(kElementType<A>, kActivation), "GELU and SiLU need float operands.");

  void Init(const TupleShape& shape, const Params& params) {
    l0_ = {params.ml0, params.nl0};
    this->block_.init(
        {Get<0>(shape), Get<1>(shape), Get<2>(shape)},
        BasicMmadParams{static_cast<int64_t>(params.ml1), static_cast<int64_t>(params.nl1),
                        static_cast<int64_t>(params.kl1), params.ml0, params.nl0, params.kl0,
                        params.l1Stages, params.l0cStages, params.biasGmAddr != nullptr});
  }

  /// Computes one L1 tile of one batch entry, or one split-K round of it.
  template <class TensorA, class TensorB, class TensorBias, class TensorC>
  void operator()(const TensorA& gmA, const TensorB& gmB, const TensorBias& gmBias,
                  const TensorC& gmC, const TupleL1L0Shape& tileShape) {
    static_assert(kNonContiguous != 0 || !std::same_as<typename TensorA::LayoutPtn, SliceLayoutPtn>,
                  "A sliced A needs a policy with NON_CONTIGUOUS_TYPE_SLICE.");
    const auto [m, n, k, batch, l0_m, l0_n] = tileShape;
    const auto [most_m, most_n] = l0_;
    if (most_m > 0 && (l0_m > most_m || l0_n > most_n)) {
      fail("the tile's L0 shape is ", l0_m, " x ", l0_n, "; expected at most ml0 x nl0, which is ",
           most_m, " x ", most_n);
    }
    TensorProduct tile = this->tile_of(gmA, gmB, gmBias, gmC);
    tile.activation = kActivation;
    this->block_.run(std::move(tile), {m, n, k});
  }

 private:
  Shape2 l0_;
};

struct BlockMmadMxParams {
  GmAddress aGmAddr{nullptr};
  GmAddress bGmAddr{nullptr};
  GmAddress cGmAddr{nullptr};
  GmAddress biasGmAddr{nullptr};
  GmAddress scaleAGmAddr{nullptr};
  GmAddress scaleBGmAddr{nullptr};
};

template <uint64_t kMode, class A, class PtnA, class B, class PtnB, class C, class PtnC, class Bias,
          class PtnBias>
class BlockMmad<GroupedMatmulWithScaleMx<kMode>, A, PtnA, B, PtnB, C, PtnC, Bias, PtnBias>
    : public BlockMmadBase<GroupedMatmulWithScaleMx<kMode>, A, PtnA, B, PtnB, C, PtnC, Bias,
                           PtnBias> {
 public:
  using ProblemShape = Shape4;
  using BlockShape = Shape4;
  using Params = BlockMmadMxParams;
  using MmadTrait = cube::MmadTraitMX;
  using ScaleType = MmadTrait::ElementScale;

  struct L1Params {
    uint64_t kAL1 = 0;
    uint64_t kBL1 = 0;
    uint64_t scaleKL1 = 0;
  };

  struct MmadParams {
    BlockShape l0TileShape;
    L1Params l1Params;
    bool isBias = false;
    bool enableL0cPingPong = false;
  };

  static constexpr auto kActivation = Activation::kNone;

  static_assert(is_mx_pair(kElementType<A>, kElementType<B>),
                "The MX block takes two FP4 types or two FP8 types.");

  /// Takes a group's shape and the tiling, and resets the buffer parity.
  void Init(const ProblemShape& problemShape, const MmadParams& params) {
    const L1Params& l1 = params.l1Params;
    this->block_.init(shape_of(problemShape),
                      MxMmadParams{shape_of(params.l0TileShape),
                                   {static_cast<int64_t>(l1.kAL1), static_cast<int64_t>(l1.kBL1),
                                    static_cast<int64_t>(l1.scaleKL1)},
                                   params.isBias,
                                   params.enableL0cPingPong});
  }

  /// Moves on to another group and keeps the buffer parity.
  void UpdateParamsForNextProblem(const ProblemShape& problemShape) {
    this->block_.next_problem(shape_of(problemShape));
  }

  /// ScaleA is [m, scales] and ScaleB [scales, n], in any layout. A packed B is its own ScaleB.
  template <class TensorA, class TensorB, class TensorScaleA, class TensorScaleB, class TensorBias,
            class TensorC>
  void operator()(const TensorA& gmA, const TensorB& gmB, const TensorScaleA& gmScaleA,
                  const TensorScaleB& gmScaleB, const TensorBias& gmBias, const TensorC& gmC,
                  const BlockShape& singleShape) {
    this->block_.run(this->tile_of(gmA, gmB, gmBias, gmC, scales_of(gmScaleA), scales_of(gmScaleB)),
                     shape_of(singleShape));
  }

 private:
  static GemmShape shape_of(const Shape4& shape) {
    return {Get<0>(shape), Get<1>(shape), Get<2>(shape)};
  }

  template <class TensorType>
  static const Matrix& scales_of(const TensorType& tensor) {
    static_assert(kElementType<typename TensorType::Element> == DType::kE8M0 ||
                      BlockMmad::template kIsPacked<TensorType>,
                  "ScaleA and ScaleB are fp8_e8m0_t.");
    return tensor;
  }
};

}  // namespace cubemm

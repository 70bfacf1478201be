#include "cpu/plan/blocking.hpp"

#include <algorithm>
#include <utility>

#include "cpu/rows.hpp"

namespace cubemm::cpu {

namespace {

using namespace blocking;

class BlockPlanner {
 public:
  BlockPlanner(const Product& product, const CacheBudget& budget, ProductPlan& plan)
      : product_(product), budget_(budget), plan_(plan) {
    const Operand& b = product.b;
    plan.merges_up = product.up && plan.tile.columns >= b.rows() &&
                     product.up->weights == b.slice_rows(b.rows(), b.rows());
    if (plan.merges_up) columns_ *= 2;
  }

  void choose_b(SumOrder order) {
    plan_.nc = columns_;
    plan_.kc = std::max<int64_t>(window_, 1);
    if (window_ == 0) return;
    if (order == SumOrder::kInLanes) {
      choose_inner_products();
    } else if (b_.packed) {
      if (window_ < b_.k() && window_ * bit_width(type_) % 32 != 0) {
        fail("a K window starts at ", window_, "; expected a multiple of 4 for packed weights");
      }
      plan_.b_source = WeightSource::kPacked;
      cut(panels(), budget_.packed_block());
    } else {
      choice_.is_by_block() ? choose_scaled_blocks() : choose_dense_blocks();
    }
    if (reads_panels() && !b_.packed) {
      plan_.packing_share =
          double{kPackingRows} / static_cast<double>(kPackingRows + std::max(rows_, kPackingRows));
    }
    if (plan_.tile.stack_height == 1)
      plan_.most_decoding_rows = choice_.weights().most_decoding_rows;
  }

  void choose_a() {
    const Operand& a = product_.a;
    plan_.reads_a_in_place = window_ == 0 || can_read_a_in_place();
    plan_.most_prefetched_a = budget_.prefetched_a();
    if (plan_.reads_a_in_place || choice_.has_scaled_source() || has_contiguous_rows(a)) return;
    plan_.strided_piece_k =
        kWindowUnit *
        ceil_div(kStridedPieceBytes, stacked_rows() * storage_bytes(a.type(), kWindowUnit));
  }

  void choose_sums() {
    const View& c = product_.c;
    const bool has_own_type =
        c.type == (choice_.has_integer_totals() ? DType::kInt32 : DType::kFloat32) ||
        (choice_.kernel->stores_bf16 && c.type == DType::kBFloat16);
    plan_.stores_directly = reads_panels() && has_own_type && c.col_stride == c.unit_bytes() &&
                            product_.bias.empty() && product_.epilogue == Epilogue{} &&
                            product_.gate.gating == Gating::kNone && !product_.scatter;

    // A packed tile that starts inside a panel computes the columns before it too.
    const bool may_start_inside =
        b_.packed &&
        (panel_offset(b_) != 0 || (matrices() == 2 && panel_offset(product_.up->weights) != 0) ||
         (plan_.tile.columns < b_.rows() && plan_.tile.columns % kPanelWidth != 0));
    plan_.sums_per_matrix =
        round_up(columns_, choice_.is_by_block() || matrices() == 2 ? kPanelWidth : kLineColumns) +
        (may_start_inside ? kPanelWidth : 0);
    const int64_t sums = matrices() * plan_.sums_per_matrix;
    plan_.sums_stride = sums + (4 * sums > kAliasingStrideBytes ? kLineColumns : 0);
  }

  void lay_out_workspace() {
    WorkspaceLayout& parts = plan_.workspace;
    const auto take = [&](int64_t bytes) {
      return std::exchange(parts.bytes, parts.bytes + round_up(bytes, kCacheLine));
    };
    constexpr int64_t kFloat = sizeof(float);
    parts.a = take(plan_.reads_a_in_place ? 0 : stacked_rows() * plan_.a_row_bytes(window_));
    parts.contiguous_a =
        take(stacked_rows() * storage_bytes(product_.a.type(), plan_.strided_piece_k));
    parts.row_bounds = take(choice_.is_dense() ? 0 : rows_ * int64_t{sizeof(int16_t)});
    parts.row_offsets = take(choice_.has_integer_totals() ? stacked_rows() * kFloat : 0);
    parts.b = take(packed_block_bytes());
    // The gated epilogue loads two vectors at once, which may reach past the last row.
    parts.sums = take((stacked_rows() * plan_.sums_stride + kPanelWidth + kLineColumns) * kFloat);
    parts.column_scales = take(has_scales(type_) ? plan_.sums_stride : 0);
    const int64_t bias_bytes = round_up(plan_.tile.columns, kScaleBlock) * kFloat;
    parts.bias = take(product_.bias.empty() ? 0 : bias_bytes);
    parts.up_bias = take(product_.up && !product_.up->bias.empty() ? bias_bytes : 0);
  }

 private:
  int64_t matrices() const { return product_.up && !plan_.merges_up ? 2 : 1; }
  int64_t stacked_rows() const { return plan_.tile.stack_height * rows_; }
  bool reads_panels() const {
    using enum WeightSource;
    return plan_.b_source == kPacked || plan_.b_source == kPackEachBlock ||
           plan_.b_source == kInPlace;
  }

  /// One panel's columns, or several panels' if K is short.
  int64_t panels() const {
    if (window_ != b_.k() || is_transposed(b_)) return kPanelWidth;
    const int64_t bytes = kPanelWidth * storage_bytes(type_, round_up(window_, kScaleBlock));
    return kPanelWidth * std::max<int64_t>(kLeastBlockBytes / bytes, 1);
  }

  /// The K at which `columns` of the weights fill `bytes`.
  int64_t depth_of(int64_t bytes, int64_t columns) const {
    return bytes * 8 / (columns * bit_width(type_));
  }

  /// Takes blocks of `nc` columns and about this many bytes, which start on whole cache lines.
  void cut(int64_t nc, int64_t bytes) {
    const int64_t unit = choice_.is_by_block() ? kWindowUnit : depth_of(kCacheLine, 1);
    plan_.nc = nc;
    plan_.kc =
        even_cut(window_, depth_of(bytes, round_up(std::min(nc, columns_), kLineColumns)), unit);
  }

  void choose_inner_products() {
    if (!choice_.is_dense() || !has_contiguous_rows(b_)) {
      fail("the sums are in lanes; expected dense operands, and weights with contiguous rows");
    }
    constexpr int64_t kUnit = 4;  // the kernel's columns
    plan_.b_source = WeightSource::kInnerProducts;
    plan_.nc = std::clamp(budget_.in_lanes_block() / storage_bytes(type_, window_) / kUnit * kUnit,
                          kUnit, tiling::kMostInLanesColumns);
  }

  void choose_scaled_blocks() {
    constexpr int64_t kUnit = 16 * kScaleBlock;  // scales are transposed 16 blocks at a time
    const bool is_reread = rows_ > choice_.kernel->mr;
    plan_.b_source = WeightSource::kPackEachBlock;
    plan_.nc = panels();
    const int64_t width = round_up(std::min<int64_t>(columns_, kPanelWidth), kLineColumns);
    plan_.kc = even_cut(window_, depth_of(budget_.scaled_block(is_reread), width), kUnit);
    plan_.prefetches_whole_rows = window_ <= depth_of(budget_.whole_rows(is_reread), width);
  }

  void choose_dense_blocks() {
    const ConstView& stored = b_.elements;
    // Only packing takes any strides, so it serves an up whose strides differ from the gate's.
    const bool has_one_layout =
        !product_.up || (product_.up->weights.elements.row_stride == stored.row_stride &&
                         product_.up->weights.elements.col_stride == stored.col_stride);
    const bool has_packed_layout =
        has_one_layout && type_ == DType::kFloat32 && stored.row_stride == sizeof(float) &&
        (rows_ <= kInPlaceRows || std::abs(stored.col_stride) <= kInPlaceStrideBytes);
    plan_.b_source = has_packed_layout ? WeightSource::kInPlace : WeightSource::kPackEachBlock;
    // A fully loaded B is packed once for the rows of many tiles.
    const int64_t served_rows = plan_.tile.full_load == FullLoad::kB ? product_.m() : rows_;
    if (packs_whole(b_, columns_, served_rows, budget_)) return;
    if (has_one_layout && prefers_streaming(choice_, b_, rows_)) {
      plan_.b_source = WeightSource::kStreamed;
    } else if (is_transposed(b_)) {
      cut(columns_, budget_.dense_block());
    } else if (const int64_t nc = panels(); rows_ <= kMostHalfPanelRows) {
      cut(nc > kPanelWidth ? nc : kPanelWidth / 2, 2 * budget_.dense_block());
    } else {
      cut(nc, budget_.dense_block());
    }
  }

  bool can_read_a_in_place() const {
    const Operand& a = product_.a;
    // Kernels read whole words of each row, and inner products whole vectors.
    const bool ends_on_words =
        window_ * bit_width(type_) % 32 == 0 && a.k() * bit_width(type_) % 32 == 0;
    if (plan_.b_source == WeightSource::kInnerProducts || !choice_.is_dense() ||
        a.row_index != nullptr || a.type() != choice_.kernel->native || !ends_on_words) {
      return false;
    }
    if (has_contiguous_rows(a)) return true;
    const bool is_near = std::abs(a.elements.col_stride) <= kTransposedStrideBytes;
    return reads_panels() && a.type() == DType::kFloat32 &&
           window_ <= (is_near ? kTransposedWindow : kFarTransposedWindow);
  }

  /// Weights in place need this too: a block whose columns are not a multiple of 16 is packed.
  int64_t packed_block_bytes() const {
    if (!reads_panels() || b_.packed) return 0;
    const int64_t nc = std::min(plan_.nc, columns_);
    const int64_t panel_bytes = PanelLayout(type_, nc, plan_.kc).bytes;
    return plan_.tile.stack_height * ceil_div(nc, kPanelWidth) * panel_bytes + kPanelSlack;
  }

  const Product& product_;
  const CacheBudget& budget_;
  ProductPlan& plan_;
  const KernelChoice& choice_ = plan_.choice;
  const Operand& b_ = product_.b;
  DType type_ = b_.type();
  int64_t rows_ = plan_.tile.mc;
  int64_t columns_ = plan_.tile.columns;  // of one matrix
  int64_t window_ = std::min(plan_.tile.a_window, product_.k());
};

}  // namespace

ProductPlan plan_blocks(const Product& product, const KernelChoice& choice, SumOrder order,
                        const TileShape& tile, const CacheBudget& budget) {
  ProductPlan plan{.choice = choice, .tile = tile, .workspace = {}};
  BlockPlanner planner(product, budget, plan);
  planner.choose_b(order);
  planner.choose_a();
  planner.choose_sums();
  planner.lay_out_workspace();
  return plan;
}

bool packs_whole(const Operand& weights, int64_t columns, int64_t rows, const CacheBudget& budget) {
  return !weights.packed && !has_scales(weights.type()) &&
         storage_bytes(weights.type(), weights.k()) * round_up(columns, kLineColumns) <=
             budget.whole_b(rows);
}

bool prefers_streaming(const KernelChoice& choice, const Operand& weights, int64_t rows) {
  const int step = choice.kernel->step_length;
  const bool decodes =
      step * bit_width(weights.type()) < 32 && (step > 1 || !is_transposed(weights));
  return rows <= (decodes ? summation::kStreamedDecodingRows
                          : choice.kernel->mr + summation::kStreamedExtraRows) &&
         (has_contiguous_rows(weights) || is_transposed(weights)) && !choice.is_by_block();
}

}  // namespace cubemm::cpu

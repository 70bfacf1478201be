#include "cpu/plan/any_order.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "cpu/dense_walk.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/executor.hpp"
#include "cubemm/cpu/planner.hpp"

namespace cubemm::cpu {

namespace {

/// With more rows and columns than this, K in the lanes loses.
constexpr int64_t kFewForLanes = 12;

/// A stack that shares its weights is one tall product, where its rows are evenly spaced.
void fold_stack(Product& batch) {
  ConstView& a = batch.a.elements;
  View& c = batch.c;
  if (c.groups == 1 || batch.b.elements.group_stride != 0) return;
  if (c.rows == 1) {
    a.row_stride = a.group_stride;
    c.row_stride = c.group_stride;
  }
  if (a.group_stride != a.rows * a.row_stride || c.group_stride != c.rows * c.row_stride) return;
  a.rows = c.rows *= c.groups;
  a.groups = batch.b.elements.groups = c.groups = 1;
}

/// With few columns most lanes would idle, and the tall operand is better streamed than converted.
bool gains_by_transposing(const Product& batch) {
  if (!batch.bias.empty() || batch.m() <= batch.n() || batch.k() < 4 * batch.n()) return false;
  if (!has_contiguous_rows(batch.a))
    return batch.n() <= (batch.m() >= 2 * batch.n() ? 4 * kPanelWidth : 2 * kLineColumns);
  constexpr int64_t kLongK = 512;
  return batch.n() <= (batch.k() >= kLongK ? kFewForLanes : 4);
}

SumOrder order_for(const Product& batch) {
  constexpr int64_t kShortestBytes = 256;  // adding up the lanes costs about as much
  // Large weights come from memory, where the sequential order streams several rows better.
  const bool is_narrow =
      batch.n() <= kFewForLanes || batch.m() <= (batch.n() <= 256 ? kFewForLanes : 1);
  return is_narrow && has_contiguous_rows(batch.b) &&
                 storage_bytes(batch.b.type(), batch.k()) >= kShortestBytes
             ? SumOrder::kInLanes
             : SumOrder::kSequential;
}

/// A small output has too few tiles to share, so threads share K instead.
int64_t parts_of_k(const Product& product) {
  constexpr int64_t kLargestSide = 512;
  constexpr int64_t kMostTotals = int64_t{1} << 18;
  constexpr int64_t kLeastWork = int64_t{1} << 20;
  const int64_t side = std::max(product.m(), product.n());
  if (side > kLargestSide) {
    // Sharing K also lets each thread stream whole rows of memory, where the weights lie across.
    constexpr int64_t kStreams = 8;
    const KernelChoice choice =
        choose_kernel(instruction_set(), product.a.type(), product.b.type(), {});
    const bool gains = is_transposed(product.b) && streams(choice, product.b, product.m()) &&
                       product.k() >= 128 * kStreams &&
                       kStreams * product.m() * product.n() <= kMostTotals;
    return gains ? kStreams : 1;
  }
  const int64_t totals = product.m() * round_up(product.n(), kLineColumns);
  const int64_t shortest = std::max({int64_t{1024}, 4 * side, kLeastWork / (totals + 16 * side)});
  const int64_t parts = std::min({product.k() / shortest, kMostTotals / totals, int64_t{64}});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(parts)));
}

void launch_split(const Product& product, SumOrder order, int64_t parts) {
  const bool is_integer = product.b.type() == DType::kInt8;
  const int64_t stride = round_up(product.n(), kLineColumns);
  const Buffer memory(product.m() * parts * stride * int64_t{sizeof(float)});
  const View all = view(memory.data(), is_integer ? DType::kInt32 : DType::kFloat32, 1, product.m(),
                        parts * stride);
  std::vector<Product> groups;
  const int64_t length = round_up(ceil_div(product.k(), parts), MXFP_DIVISOR_SIZE);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = std::min(part * length, product.k());
    const int64_t count = std::min(length, product.k() - first);
    groups.push_back({product.a.elements.slice(0, first, product.m(), count),
                      product.b.elements.slice(0, first, product.n(), count),
                      {},
                      all.slice(0, part * stride, product.m(), product.n())});
  }
  launch(groups, {}, plan(groups, {}, Machine::current(), order));

  const RowKernels& kernels = *instruction_set().rows;
  Buffer bias;
  const StoreJob job{product.c,
                     {reinterpret_cast<float*>(memory.data()), stride,
                      product.bias.empty() ? nullptr : read_bias(kernels, product.bias, bias)},
                     static_cast<int>(parts),
                     is_integer,
                     product.epilogue};
  run_workers(1, [&](int /*worker*/) { write_totals(kernels, job); });
}

}  // namespace

bool transpose_if_faster(Product& product) {
  if (!gains_by_transposing(product)) return false;
  std::swap(product.a, product.b);
  product.c = product.c.transposed();
  return true;
}

void launch_in_any_order(const Product& original, std::span<const BatchAxis> outer) {
  Product batch = original;
  fold_stack(batch);
  std::vector<BatchAxis> swapped;
  if (transpose_if_faster(batch)) {
    swapped.assign(outer.begin(), outer.end());
    for (BatchAxis& axis : swapped) std::swap(axis.a_stride, axis.b_stride);
    outer = swapped;
  }
  const SumOrder order = order_for(batch);
  const int64_t repeats = count_of(outer);
  if (const int64_t parts = batch.c.groups * repeats == 1 ? parts_of_k(batch) : 1; parts > 1) {
    return launch_split(batch, order, parts);
  }
  launch(batch, outer, plan_batched(batch, repeats, Machine::current(), order));
}

}  // namespace cubemm::cpu

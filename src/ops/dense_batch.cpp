#include "ops/dense_batch.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "cpu/engine/launch.hpp"
#include "cpu/plan/blocking.hpp"
#include "cpu/rows.hpp"
#include "ops/overlap.hpp"
#include "ops/stand_in.hpp"

namespace cubemm {

namespace {

using namespace cpu;
using namespace cpu::summation;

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
  if (!batch.bias.empty() || batch.m() <= batch.n() || batch.k() < kDepthPerColumn * batch.n())
    return false;
  if (!has_contiguous_rows(batch.a))
    return batch.n() <= (batch.m() >= 2 * batch.n() ? kTallTransposedColumns : kTransposedColumns);
  return batch.n() <= (batch.k() >= kLongK ? kFewForLanes : kFewestColumns);
}

SumOrder order_for(const Product& batch) {
  const bool is_narrow =
      batch.n() <= kFewForLanes || batch.m() <= (batch.n() <= kCachedColumns ? kFewForLanes : 1);
  return is_narrow && has_contiguous_rows(batch.b) &&
                 storage_bytes(batch.b.type(), batch.k()) >= kShortestInLanesBytes
             ? SumOrder::kInLanes
             : SumOrder::kSequential;
}

/// A small output has too few tiles to share, so threads share K instead.
int64_t parts_of_k(const Product& product, const Machine& machine) {
  const int64_t side = std::max(product.m(), product.n());
  if (side > kLargestSplitSide) {
    const KernelChoice choice = choose_kernel(*machine.isa, product.a.type(), product.b.type(), {});
    const bool gains = is_transposed(product.b) &&
                       prefers_streaming(choice, product.b, product.m()) &&
                       product.k() >= kShortestPart &&
                       kStreamedParts * product.m() * product.n() <= kMostSplitSums;
    return gains ? kStreamedParts : 1;
  }
  const int64_t totals = product.m() * round_up(product.n(), kLineColumns);
  const int64_t shortest = std::max(
      {kShortestPart, kDepthPerSide * side, kLeastPartWork / (totals + kOutputsPerRow * side)});
  const int64_t parts = std::min({product.k() / shortest, kMostSplitSums / totals, kMostParts});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(parts)));
}

void launch_split(const Product& product, SumOrder order, int64_t parts, const Machine& machine) {
  const bool is_integer = product.b.type() == DType::kInt8;
  const int64_t stride = round_up(product.n(), kLineColumns);
  const int64_t sum_count = product.m() * parts * stride;
  Workspace memory(machine.memory, Workspace::Use::kCall);
  // The bias follows the sums.
  auto* sums =
      reinterpret_cast<float*>(memory.reserve((sum_count + stride) * int64_t{sizeof(float)}));
  const View all =
      view(sums, is_integer ? DType::kInt32 : DType::kFloat32, 1, product.m(), parts * stride);
  std::vector<Product> groups;
  const int64_t length = round_up(ceil_div(product.k(), parts), kWindowUnit);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = std::min(part * length, product.k());
    const int64_t count = std::min(length, product.k() - first);
    groups.push_back({product.a.elements.slice(0, first, product.m(), count),
                      product.b.elements.slice(0, first, product.n(), count),
                      {},
                      all.slice(0, part * stride, product.m(), product.n())});
  }
  launch(groups, plan_groups(groups, {}, machine, order), machine);

  StoreJob job{product.c, {sums, stride}, static_cast<int>(parts), is_integer, product.epilogue};
  machine.threads.run(1, [&](int /*worker*/) {
    if (!product.bias.empty()) {
      read_floats(machine.routines(), product.bias, sums + sum_count);
      job.totals.bias = sums + sum_count;
    }
    write_totals(machine.routines(), job);
  });
}

void launch_in_any_order(Product batch, std::span<const BatchAxis> outer, const Machine& machine) {
  fold_stack(batch);
  std::vector<BatchAxis> swapped;
  if (transpose_if_faster(batch)) {
    swapped.assign(outer.begin(), outer.end());
    for (BatchAxis& axis : swapped) std::swap(axis.a_stride, axis.b_stride);
    outer = swapped;
  }
  const SumOrder order = order_for(batch);
  const int64_t repeats = count_of(outer);
  const int64_t parts = batch.c.groups * repeats == 1 ? parts_of_k(batch, machine) : 1;
  if (parts > 1) return launch_split(batch, order, parts, machine);
  launch(batch, outer, plan_batch(batch, repeats, machine, order), machine);
}

}  // namespace

bool transpose_if_faster(Product& product) {
  if (!gains_by_transposing(product)) return false;
  std::swap(product.a, product.b);
  product.c = product.c.transposed();
  return true;
}

void run_batch(const Product& batch, std::span<const BatchAxis> outer, bool any_order,
               const Machine& machine) {
  if (batch.c.empty() || count_of(outer) == 0) return;
  if (output_overlaps(batch, outer)) {
    const StandIn stand_in(batch.c, outer, batch.epilogue.beta != 0, machine);
    Product apart = batch;
    apart.c = stand_in.view();
    stand_in.copy_in();
    run_batch(apart, stand_in.outer(), any_order, machine);
    return stand_in.copy_back();
  }
  if (any_order) return launch_in_any_order(batch, outer, machine);
  launch(batch, outer, plan_batch(batch, count_of(outer), machine), machine);
}

}  // namespace cubemm

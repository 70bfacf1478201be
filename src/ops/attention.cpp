#include "cubemm/ops/attention.hpp"

#include <cmath>

#include "ops/attention_tile.hpp"
#include "ops/checks.hpp"
#include "ops/share_work.hpp"

namespace cubemm {

namespace {

void check_attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                     const AttentionOptions& options) {
  check_float("out", out);
  check_output("out", out, q.groups, q.rows, v.cols);
  const Extent written = extent_of(out);
  const auto check_input = [&](const char* name, const ConstView& input, int64_t groups,
                               int64_t rows, int64_t cols) {
    check_float(name, input);
    check_shape(name, input, groups, rows, cols);
    check_apart("out", written, input);
  };
  check_input("q", q, q.groups, q.rows, q.cols);
  check_input("k", k, k.groups, k.rows, q.cols);
  check_input("v", v, k.groups, k.rows, v.cols);
  check_row_type("q", q.type, q.cols);
  if (k.groups == 0 ? q.groups != 0 : q.groups % k.groups != 0) {
    fail("q has ", q.groups, " heads; expected a multiple of k's ", k.groups);
  }
  if (const auto& mask = options.mask) {
    check_input("mask", *mask, mask->groups == 1 ? 1 : q.groups, q.rows, k.rows);
  }
  if (options.sinks) check_input("sinks", *options.sinks, 1, 1, q.groups);
  if (options.window.value_or(1) < 1) fail("window is ", *options.window, "; expected 1 or more");
}

}  // namespace

void attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
               const AttentionOptions& options, const Context& context) {
  check_attention(q, k, v, out, options);
  if (out.empty()) return;
  using namespace cpu::attending;
  const cpu::Machine machine(context);
  const float scale =
      options.scale.value_or(1 / std::sqrt(static_cast<float>(std::max<int64_t>(q.cols, 1))));
  const Attention all{q, k, v, out, options, scale};

  // Heads that share their keys, and their mask, go through the products together.
  const int64_t sharing = q.groups / k.groups;
  const int64_t heads = options.mask && options.mask->groups > 1 ? 1 : std::min(sharing, kTileRows);
  const int64_t queries = std::min(kTileRows / heads, kTileQueries);
  const int64_t head_tiles = ceil_div(sharing, heads);
  const int64_t query_tiles = ceil_div(q.rows, queries);
  const int64_t tiles = k.groups * head_tiles * query_tiles;
  for_each_span(machine.threads, machine.threads.count(), tiles, 1, [&](int /*worker*/, Span tile) {
    const int64_t first_query = tile.first % query_tiles * queries;
    const int64_t in_shared = tile.first / query_tiles % head_tiles * heads;
    const int64_t kv_head = tile.first / query_tiles / head_tiles;
    attend(all, kv_head, {kv_head * sharing + in_shared, std::min(heads, sharing - in_shared)},
           {first_query, std::min(queries, q.rows - first_query)}, machine.on_one_thread());
  });
}

}  // namespace cubemm

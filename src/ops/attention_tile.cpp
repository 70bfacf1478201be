// A tile takes the keys a block at a time. For each query it keeps the largest score so far, and
// relative to that the total of the weights and the weighted sum of the values.
#include "ops/attention_tile.hpp"

#include <limits>

#include "core/workspace.hpp"
#include "cpu/rows.hpp"
#include "ops/dense_batch.hpp"

namespace cubemm {

namespace {

using namespace cpu;
using namespace cpu::attending;

constexpr float kHidden = -std::numeric_limits<float>::infinity();

/// The tile's rows are head by head, and within each query by query.
class Tile {
 public:
  Tile(const Attention& all, int64_t kv_head, Span heads, Span queries, const Machine& machine)
      : all_(all),
        k_(all.k.group(kv_head)),
        v_(all.v.group(kv_head)),
        heads_(heads),
        queries_(queries),
        rows_(heads.length * queries.length),
        block_(
            round_up(std::min({kBlockScores / rows_, kMostBlockKeys, k_.rows + 1}), kLineColumns)),
        // Rows that are a power of two apart would share a few of the cache's sets.
        stride_(block_ + kLineColumns),
        sum_stride_(round_up(v_.cols, kLineColumns)),
        machine_(machine),
        memory_(machine.memory, Workspace::Use::kCall) {
    const std::pair<float**, int64_t> parts[]{{&scores_, rows_ * stride_},
                                              {&mask_, (queries.length + 1) * stride_},
                                              {&sums_, rows_ * sum_stride_},
                                              {&q_, rows_ * k_.cols},
                                              {&largest_, rows_},
                                              {&totals_, rows_}};
    int64_t floats = 0;
    for (const auto& [start, count] : parts) floats += round_up(count, kLineColumns);
    auto* next = reinterpret_cast<float*>(memory_.reserve(floats * int64_t{sizeof(float)}));
    for (const auto& [start, count] : parts) {
      *start = next;
      next += round_up(count, kLineColumns);
    }
  }

  void run() const {
    start();
    const int64_t end = seen_by(queries_.end() - 1).end();
    for (int64_t first = seen_by(queries_.first).first; first < end; first += block_) {
      const Span block{first, std::min(block_, end - first)};
      if (const Span keys = read_mask(block); keys.length > 0) add_keys(keys, keys.first - first);
    }
    finish();
  }

 private:
  /// The keys that `is_causal` and `window` leave to a query.
  Span seen_by(int64_t query) const {
    const AttentionOptions& options = all_.options;
    const int64_t next = query + k_.rows - all_.q.rows + 1;
    const int64_t first = options.window && next > *options.window ? next - *options.window : 0;
    return {first, (options.is_causal ? std::max(next, first) : k_.rows) - first};
  }

  void start() const {
    std::fill_n(sums_, rows_ * sum_stride_, 0.0F);
    for (int64_t head = 0; head < heads_.length; ++head) {
      const int64_t row = head * queries_.length;
      const ConstView q = all_.q.group(heads_.first + head);
      read_floats(machine_.routines(), q.slice_rows(queries_.first, queries_.length),
                  q_ + row * q.cols);
      float sink = kHidden;
      if (const auto& sinks = all_.options.sinks) {
        read_floats(machine_.routines(), sinks->slice(0, heads_.first + head, 1, 1), &sink);
      }
      std::fill_n(largest_ + row, queries_.length, sink);
      std::fill_n(totals_ + row, queries_.length, sink == kHidden ? 0.0F : 1.0F);
    }
  }

  /// Fills the block's mask, and returns the part of the block that any query sees.
  Span read_mask(Span block) const {
    const std::optional<ConstView>& given = all_.options.mask;
    float* is_seen = mask_ + queries_.length * stride_;  // 1 or 0, as floats so that it vectorises
    std::fill_n(is_seen, block.length, 0.0F);
    for (int64_t row = 0; row < queries_.length; ++row) {
      float* mask = mask_ + row * stride_;
      const Span seen = seen_by(queries_.first + row);
      const int64_t first = std::clamp<int64_t>(seen.first - block.first, 0, block.length);
      const int64_t end = std::clamp<int64_t>(seen.end() - block.first, first, block.length);
      std::fill(mask, mask + first, kHidden);
      if (given && first < end) {
        const ConstView own = given->group(given->groups > 1 ? heads_.first : 0);
        read_floats(machine_.routines(),
                    own.slice(queries_.first + row, block.first + first, 1, end - first),
                    mask + first);
      } else {
        std::fill(mask + first, mask + end, 0.0F);
      }
      std::fill(mask + end, mask + round_up(block.length, kLineColumns), kHidden);
      for (int64_t col = first; col < end; ++col) {
        is_seen[col] = mask[col] == kHidden ? is_seen[col] : 1;
      }
    }
    int64_t first = 0;
    int64_t end = block.length;
    while (end > 0 && is_seen[end - 1] == 0) --end;
    while (first < end && is_seen[first] == 0) ++first;
    first -= first % kLineColumns;
    return {block.first + first, end - first};
  }

  /// `offset` is where their mask starts.
  void add_keys(Span keys, int64_t offset) const {
    const auto multiply = [&](const Product& product) {
      run_batch(product, {}, /*any_order=*/true, machine_);
    };
    const View scores = view(scores_, rows_, stride_).slice(0, 0, rows_, keys.length);
    multiply({view(q_, rows_, k_.cols), k_.slice_rows(keys.first, keys.length), {}, scores});
    machine_.routines().softmax({{scores_, stride_},
                                 rows_,
                                 keys.length,
                                 all_.scale,
                                 mask_ + offset,
                                 queries_.length,
                                 largest_,
                                 totals_,
                                 {sums_, sum_stride_}});
    multiply({scores,
              v_.slice_rows(keys.first, keys.length).transposed(),
              {},
              view(sums_, rows_, sum_stride_).slice(0, 0, rows_, v_.cols),
              {.beta = 1}});
  }

  void finish() const {
    for (int64_t row = 0; row < rows_; ++row) {
      const float share = totals_[row] == 0 ? 0 : 1 / totals_[row];
      for (int64_t col = 0; col < sum_stride_; ++col) sums_[row * sum_stride_ + col] *= share;
    }
    View out = all_.out.slice_rows(queries_.first, queries_.length);
    out.data += heads_.first * out.group_stride;
    out.groups = heads_.length;
    write_totals(machine_.routines(), {out, {sums_, sum_stride_}});
  }

  const Attention& all_;
  ConstView k_;
  ConstView v_;
  Span heads_;
  Span queries_;
  int64_t rows_;
  int64_t block_;   // keys
  int64_t stride_;  // of the scores and the mask
  int64_t sum_stride_;
  const Machine& machine_;
  Workspace memory_;
  float* scores_ = nullptr;
  float* mask_ = nullptr;
  float* sums_ = nullptr;
  float* q_ = nullptr;
  float* largest_ = nullptr;
  float* totals_ = nullptr;
};

}  // namespace

void attend(const Attention& all, int64_t kv_head, Span heads, Span queries,
            const cpu::Machine& machine) {
  Tile(all, kv_head, heads, queries, machine).run();
}

}  // namespace cubemm

#include "cubemm/cpu/planner.hpp"

#include <unistd.h>

#include <algorithm>

#include "cpu/dense_walk.hpp"
#include "cpu/knob.hpp"
#include "cpu/staged_rows.hpp"
#include "cubemm/core/executor.hpp"

namespace cubemm::cpu {

namespace {

/// A rough time in cycles, from the multiplications, the weights and the output.
double cost_of(const Route& route, int64_t rows, int64_t cols, int64_t k) {
  const Family& family = *route.family;
  const auto passes = static_cast<double>(rows) / family.memory_bound_rows;
  const auto columns = static_cast<double>(round_up(cols, kStripWidth));
  return (1 + passes) * columns * static_cast<double>(k + kMxBlock) / 16;
}

int workers_for(double cycles, const Machine& machine) {
  const double kCyclesPerThread = KNOB(CYCLES, 16000);  // about twice what waking one takes
  return static_cast<int>(
      std::clamp(cycles / kCyclesPerThread, 1.0, static_cast<double>(machine.threads)));
}

/// Cuts `extent` into equal multiples of `unit`, none longer than `limit` unless the unit is.
int64_t even_cut(int64_t extent, int64_t limit, int64_t unit) {
  if (extent <= limit) return std::max<int64_t>(extent, 1);
  const int64_t parts = ceil_div(extent, std::max(limit / unit * unit, unit));
  return round_up(ceil_div(extent, parts), unit);
}

struct TileShape {
  int64_t rows;
  int64_t cols;
  int64_t window;  // of K, for A
  bool keeps_weights = false;
};

/// `tiles_wanted` is this product's share of what the threads need to even out.
TileShape shape_tiles(const Product& product, const Route& route, SumOrder order, int64_t workers,
                      int64_t tiles_wanted, int64_t l2_bytes) {
  const int64_t m = std::max<int64_t>(product.m(), 1);
  const int64_t n = std::max<int64_t>(product.b.rows(), 1);
  const int64_t k = round_up(std::max<int64_t>(product.k(), 1), MXFP_DIVISOR_SIZE);
  const int64_t row_bytes = route.row_bytes(k);
  constexpr int64_t kSmall = 24 * kKiB;
  if (order == SumOrder::kSequential && tiles_wanted == 1 && m * (row_bytes + 4 * n) <= kSmall)
    return {m, n, k};

  const int64_t unit = route.family->row_unit;
  const int64_t cache = std::clamp(l2_bytes, 256 * kKiB, 4096 * kKiB);
  const auto window_for = [&](int64_t rows, int64_t bytes) {
    return even_cut(k, bytes / rows * MXFP_DIVISOR_SIZE / route.row_bytes(MXFP_DIVISOR_SIZE),
                    MXFP_DIVISOR_SIZE);
  };
  const auto rows_within = [&](int64_t limit, int64_t col_tiles) {
    return even_cut(m, std::min(limit, ceil_div(m, ceil_div(tiles_wanted, col_tiles))), unit);
  };
  const auto cols_within = [&](int64_t limit, int64_t rows) {
    const int64_t wanted = ceil_div(tiles_wanted, ceil_div(m, rows));
    return even_cut(n, std::min(limit, ceil_div(n, wanted)), kPanelWidth);
  };
  const int64_t panels = ceil_div(n, kPanelWidth);

  if (order == SumOrder::kInLanes) {
    // The window decides the bits here, so it depends on nothing but the shape.
    const int64_t rows = std::min<int64_t>(m, 4 * unit);
    return {rows, cols_within(1024, rows), window_for(rows, (n > 16 ? 256 : 16) * kKiB)};
  }

  // Few weights are packed once for each thread, which then takes whole rows. Threads that shared
  // rows would also share cache lines of the output.
  if (packs_whole(product.b, m / workers) && m >= unit * workers) {
    const int64_t fitting = KNOB(THINKB, 128) * kKiB / (row_bytes + 4 * round_up(n, kStripWidth));
    const int64_t most =
        std::max<int64_t>(std::min(fitting, ceil_div(m, tiles_wanted)), KNOB(THINMIN, 48));
    const int64_t bands = round_up(ceil_div(m, most), workers);
    return {std::min(m, round_up(ceil_div(m, bands), bands > workers ? unit : 1)), n, k, true};
  }

  // Each band of rows reads the weights again, and each column of tiles the rows, unless all of a
  // band's K stays converted. Kernels read it slowly enough to take it from L3.
  const int64_t kMostRows = KNOB(ROWS, 384);
  const int64_t kAmortisingRows = product.b.packed ? KNOB(AMORT1, 144) : KNOB(AMORT2, 192);
  const int64_t kMostBytes = KNOB(ABYTES, 3072) * kKiB;
  const int64_t cached = cache * 5 / 8 / row_bytes;
  const int64_t band = std::min(kMostRows, std::max(cached, kAmortisingRows));
  TileShape tile{rows_within(band, panels), kPanelWidth, k};
  if (panels == 1) {
    tile.rows = rows_within(KNOB(THINROWS, 96), 1);
    tile.window = window_for(tile.rows, KNOB(THINBYTES, 128) * kKiB);
  } else if (tile.rows * row_bytes > kMostBytes) {
    tile.cols = cols_within(KNOB(WCOLS, 512), tile.rows);
    tile.window = window_for(tile.rows, cache * 3 / 8);
    return tile;
  }

  // Wider tiles cost less to hand out, and keep runs of memory long.
  const double kCyclesPerTile = KNOB(TILECYC, 30000);
  auto width = static_cast<int64_t>(kCyclesPerTile / cost_of(route, tile.rows, kPanelWidth, k) *
                                    kPanelWidth);
  if (!is_mx(product.b.type()) && !product.b.packed)
    width = std::max<int64_t>(width, lies_across(product.b) ? KNOB(DCOLSN, 256) : KNOB(DCOLST, 64));
  if (!is_mx(product.b.type()) && lies_across(product.b) && tile.rows <= KNOB(WIDEROWS, 96)) {
    width = std::max(width, (tile.rows > unit ? KNOB(WIDE2, 1024) : KNOB(WIDE1, 4096)) /
                                product.b.elements.unit_bytes());
  }
  tile.cols = cols_within(std::min(width, cache / 2 / (4 * tile.rows)), tile.rows);
  return tile;
}

int64_t tiles_for(int workers, double cycles) {
  if (workers == 1) return 1;
  // Enough for stealing to even the threads out. Among many, one always ends a whole tile late.
  const bool are_many = workers > 8;
  const auto worthwhile =
      static_cast<int64_t>(cycles / workers / (are_many ? 5000 : KNOB(TILEMIN, 60000)));
  return workers * std::clamp<int64_t>(worthwhile, 1, are_many ? 12 : KNOB(TPT, 4));
}

}  // namespace

Machine Machine::current() {
  static const int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return {num_threads(), l2_bytes};
}

Plan plan(std::span<const Product> groups, std::optional<DType> activations, const Machine& machine,
          SumOrder order) {
  const InstructionSet& isa = instruction_set();
  const auto route_of = [&](const Product& group) {
    return choose_route(isa, group.a.type(), group.b.type(), activations);
  };
  const auto cost = [&](const Product& group) {
    const int64_t matrices = group.gate.gating == Gating::kSwiGlu ? 2 : 1;
    return cost_of(route_of(group), group.m(), matrices * group.b.rows(), group.k());
  };
  double total = 1;
  for (const Product& group : groups) total += cost(group);

  Plan chosen{{}, workers_for(total, machine), order};
  const auto tiles = static_cast<double>(tiles_for(chosen.workers, total));
  chosen.tilings.reserve(groups.size());
  for (const Product& group : groups) {
    const Route route = route_of(group);
    const auto [rows, weight_rows, window, keeps_weights] =
        shape_tiles(group, route, order, 1, 1 + static_cast<int64_t>(tiles * cost(group) / total),
                    machine.l2_bytes);
    const int64_t cols = ceil_div(weight_rows, group.gate.rows_per_output());
    chosen.tilings.push_back(
        {{rows, cols, route.family->memory_bound_rows},
         {{rows, cols, window}, {window, window, window}, !group.bias.empty()}});
  }
  return chosen;
}

BatchedPlan plan_batched(const Product& batch, int64_t repeats, const Machine& machine,
                         SumOrder order) {
  const Route route = choose_route(instruction_set(), batch.a.type(), batch.b.type(), {});
  const int64_t count = std::max<int64_t>(batch.c.groups * repeats, 1);
  const double each = cost_of(route, batch.m(), batch.n(), batch.k());
  const int workers = workers_for(each * static_cast<double>(count), machine);
  const int64_t tiles = tiles_for(workers, each * static_cast<double>(count));
  const auto [rows, cols, window, keeps_weights] = shape_tiles(
      batch, route, order, ceil_div(workers, count), ceil_div(tiles, count), machine.l2_bytes);

  int64_t stack_height = 1;
  if (batch.c.groups > 1 && rows >= batch.m() && cols >= batch.n()) {
    const int64_t bytes = rows * (route.row_bytes(window) + 4 * round_up(cols, kStripWidth));
    stack_height = std::max<int64_t>(std::min(KNOB(STACK, 16) * kKiB / bytes, count / tiles), 1);
  }
  const auto m = static_cast<uint32_t>(rows);
  const auto n = static_cast<uint32_t>(cols);
  const auto k = static_cast<uint32_t>(window);
  return {{{.mL1 = m, .nL1 = n, .kL1 = k, .baseM = m, .baseN = n, .baseK = k, .windowLength = 1},
           {m, n, k, m, n, k, 1, 1, !batch.bias.empty()},
           keeps_weights         ? FullLoad::kB
           : window >= batch.k() ? FullLoad::kA
                                 : FullLoad::kNone,
           stack_height},
          workers,
          order};
}

}  // namespace cubemm::cpu

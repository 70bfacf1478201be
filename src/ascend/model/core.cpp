#include "cubemm/ascend/model/core.hpp"

#include <cstring>

#include "ascend/model/core_state.hpp"
#include "cubemm/ascend/model/buffer_plan.hpp"

namespace cubemm::cube {

namespace {

/// Logs an op, and returns the datapath that is to carry it out, if there is one.
Datapath* issue(Core::State& state, const Op& op) {
  state.log.ops.push_back(op);
  return state.datapath.get();
}

int64_t bytes_of(DType type, const Layout& layout) {
  return storage_bytes(type, layout.rows.count * layout.cols.count);
}

Datapath* issue_transfer(Core::State& state, Op op, const Matrix& matrix) {
  op.gm_bytes = bytes_of(matrix.type, matrix.layout);
  constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
  const uint64_t key =
      reinterpret_cast<uintptr_t>(matrix.data) * kSpread + matrix.layout.offset(0, 0);
  state.log.transfers.push_back({key, op.gm_bytes});
  return issue(state, op);
}

void require_memory(const char* what, Memory memory, Memory expected) {
  if (memory != expected) fail(what, " is in ", name_of(memory), "; expected ", name_of(expected));
}

template <class To, class From>
void require_alike(const char* instruction, const To& to, const From& from, bool converts = false) {
  if (to.rows() != from.rows() || to.cols() != from.cols() || to.rows() < 0 || to.cols() < 0) {
    fail(instruction, " moves ", from.rows(), " x ", from.cols(), " elements into ", to.rows(),
         " x ", to.cols(), "; expected one shape, of 0 or more");
  }
  if (to.type == from.type || (converts && is_float(to.type) && is_float(from.type))) return;
  fail<TypeError>(instruction, " moves ", cubemm::name_of(from.type), " into ",
                  cubemm::name_of(to.type), "; expected ",
                  converts ? "one type, or two float types" : "one type");
}

/// With the last 32 bytes of each contiguous run made whole.
LocalMatrix in_whole_blocks(const LocalMatrix& matrix) {
  if (matrix.layout.is_column_major()) return in_whole_blocks(matrix.transposed()).transposed();
  return matrix.slice(0, 0, matrix.rows(), round_up(matrix.cols(), fractal_width(matrix.type)));
}

/// [rows, K] with its rows made whole fractals, unless it is a plain vector.
LocalMatrix in_whole_fractals(const LocalMatrix& matrix) {
  if (matrix.layout.cols.run == 0) return matrix;
  return matrix.slice(0, 0, round_up(matrix.rows(), kFractalRows), matrix.cols());
}

void fill(const Matrix& matrix, uint8_t byte) {
  matrix.for_each_range(
      [&](int64_t first, int64_t end) { std::memset(matrix.data + first, byte, end - first); });
}

uint8_t neutral_byte(DType type) { return type == DType::kE8M0 ? kScaleBias : 0; }

void check_event(Event event) {
  if (event.id < 0 || event.id >= kEventIds) {
    fail("the event id is ", event.id, "; expected 0 to ", kEventIds - 1);
  }
  if (event.from == event.to) {
    fail("the event is from ", name_of(event.from), " to itself; expected two pipes");
  }
}

void check_unit_flag(uint8_t unit_flag) {
  if (unit_flag > 3) fail("unitFlag is ", int{unit_flag}, "; expected 0 to 3");
}

void check_mmad(const Chip& chip, const MmadOperands& operands, const MmadParams& params) {
  if (std::min({params.m, params.n, params.k}) < 1 ||
      std::max({params.m, params.n, params.k}) > kMaxMmadSize) {
    fail("the Mmad is ", params.m, " x ", params.n, " x ", params.k, "; expected sizes of 1 to ",
         kMaxMmadSize);
  }
  check_unit_flag(params.unitFlag);
  check_types(chip, operands.a_type, operands.b_type);
}

std::span<uint8_t> debugger_bytes(Core::State& state, Memory memory, int64_t address, size_t size) {
  if (!state.datapath) fail("the launch only estimates time; expected one that holds data");
  const int64_t capacity = state.chip.capacity(memory);
  if (address < 0 || address > capacity || size > static_cast<size_t>(capacity - address)) {
    fail("the access is to ", size, " bytes at ", address, " in ", name_of(memory),
         "; expected it within ", capacity);
  }
  return std::span(state.datapath->bytes(memory)).subspan(address, size);
}

}  // namespace

const Chip& Core::chip() const { return state_.chip; }

void Core::copy_in(const LocalMatrix& to, const Matrix& from, Site site) {
  require_memory("the target of copy_in", to.memory, Memory::kL1);
  require_alike("copy_in", to, from);
  if (from.empty()) return;
  Datapath* data = issue_transfer(state_, {OpKind::kCopyIn, Pipe::kMte2, site}, from);
  const LocalMatrix padded = in_whole_blocks(to);
  if (data == nullptr || !data->checker.admits(padded)) return;
  data->checker.write(padded);
  if (padded.layout != to.layout) fill(data->resolve(padded), neutral_byte(to.type));
  if (data->checker.access(from, Use::kRead)) copy_matrix(data->resolve(to), from);
}

void Core::copy_slices_in(const LocalMatrix& to, const Matrix& from, Site site) {
  require_alike("copy_slices_in", to, from);
  for (int64_t row = 0, rows = 0; row < from.rows(); row += rows) {
    rows = from.layout.rows.even_from(row);
    copy_in(to.slice(row, 0, rows, to.cols()), from.slice(row, 0, rows, from.cols()), site);
  }
}

void Core::clear(const LocalMatrix& to, Site site) {
  require_memory("the target of clear", to.memory, Memory::kL1);
  if (to.rows() <= 0 || to.cols() <= 0) return;
  const LocalMatrix padded = in_whole_blocks(to);
  const auto cycles = chip().load_cycles(to.memory, bytes_of(to.type, padded.layout));
  Datapath* data = issue(state_, {OpKind::kClear, Pipe::kMte2, site, static_cast<float>(cycles)});
  if (data == nullptr || !data->checker.admits(padded)) return;
  data->checker.write(padded);
  fill(data->resolve(padded), neutral_byte(to.type));
}

void Core::load(const LocalMatrix& to, const LocalMatrix& from, Site site) {
  require_memory("the source of load", from.memory, Memory::kL1);
  if (to.memory == Memory::kL1 || to.memory == Memory::kL0C) {
    fail("the target of load is in ", name_of(to.memory),
         "; expected L0A, L0B, a scale buffer or the bias table");
  }
  const bool is_bias = to.memory == Memory::kBias;
  require_alike("load", to, from, /*converts=*/is_bias);
  if (to.layout.empty()) return;

  const auto with_whole_k = [&](const LocalMatrix& matrix) {
    const LocalMatrix along_k = to.memory == Memory::kL0B ? matrix.transposed() : matrix;
    const int64_t k = round_up(along_k.cols(), is_bias ? 1 : fractal_width(to.type));
    return along_k.slice(0, 0, along_k.rows(), k);
  };
  const LocalMatrix source = with_whole_k(from);
  const LocalMatrix target = with_whole_k(to);
  const LocalMatrix written = is_bias ? to.slice(0, 0, to.rows(), round_up(to.cols(), kFractalRows))
                                      : in_whole_fractals(target);
  const auto cycles = chip().load_cycles(to.memory, bytes_of(to.type, written.layout));
  Datapath* data = issue(state_, {.kind = OpKind::kLoad,
                                  .pipe = Pipe::kMte1,
                                  .site = site,
                                  .cycles = static_cast<float>(cycles),
                                  .target = to.memory});
  if (data == nullptr || !data->checker.admits(written)) return;
  data->checker.write(written);
  if (!data->checker.admits(source)) return;
  data->checker.read(source);
  if (written.layout != target.layout) fill(data->resolve(written), kPoison);
  convert_matrix(data->resolve(target), data->resolve(source));
}

void Core::mmad(const MmadOperands& operands, const MmadParams& params, Site site) {
  check_mmad(chip(), operands, params);
  const DType type = operands.a_type;
  const int64_t m = params.m;
  const int64_t n = params.n;
  const int64_t k = round_up(params.k, k_unit(type));
  Datapath* data = issue(state_, {.kind = OpKind::kMmad,
                                  .pipe = Pipe::kM,
                                  .site = site,
                                  .cycles = static_cast<float>(chip().mmad_cycles(type, m, n, k)),
                                  .unit_flag = params.unitFlag,
                                  .is_small = params.is_small()});
  if (data == nullptr) return;

  MmadParams padded = params;
  padded.k = k;
  bool is_legal = true;
  const auto read = [&](const LocalMatrix& matrix) {
    is_legal = is_legal && data->checker.admits(matrix);
    if (!is_legal) return Matrix{};
    data->checker.read(matrix);
    return data->resolve(matrix);
  };
  TensorProduct product;
  product.a.elements = read(left_matrix(chip(), operands.a, type, padded));
  product.b.elements = read(right_matrix(operands.b, operands.b_type, k, n)).transposed();
  if (is_mx(type)) {
    product.a.scales = read(scale_matrix(Memory::kScaleA, operands.scale_a, m, block_count(k)));
    product.b.scales = read(scale_matrix(Memory::kScaleB, operands.scale_b, n, block_count(k)));
  }
  const DType sum_type = accumulator_type(type);
  if (operands.bias) product.bias = read(local_vector(Memory::kBias, *operands.bias, sum_type, n));

  const LocalMatrix sums = accumulator_matrix(operands.c, sum_type, round_up(m, kFractalRows),
                                              round_up(n, kFractalRows));
  if (!data->checker.admits(sums)) return;
  product.accumulates = !params.initC && !operands.bias;
  if (product.accumulates) data->checker.accumulate(sums);
  data->checker.write(sums);
  product.c = data->resolve(sums).slice(0, 0, m, n);
  if (is_legal) data->arithmetic.mmad(product, params.hf32);
}

void Core::copy_out(const Matrix& to, const LocalMatrix& from, const FixpipeParams& params,
                    Site site) {
  require_memory("the source of copy_out", from.memory, Memory::kL0C);
  require_alike("copy_out", to, from, /*converts=*/true);
  check_unit_flag(params.unitFlag);
  const bool is_integer =
      from.type == DType::kInt32 && suits_sums_of(DType::kInt8, params.activation);
  if (from.type != DType::kFloat32 && !is_integer) {
    fail<TypeError>("the sums are ", cubemm::name_of(from.type),
                    "; expected float32, or int32 with neither GELU nor SiLU");
  }
  if (to.empty()) return;
  Datapath* data = issue_transfer(
      state_,
      {.kind = OpKind::kCopyOut, .pipe = Pipe::kFix, .site = site, .unit_flag = params.unitFlag},
      to);
  if (data == nullptr || !data->checker.admits(from)) return;
  data->checker.read(from);
  if (!data->checker.access(to, params.atomicAdd ? Use::kAdd : Use::kStore)) return;
  // Cores run on several threads, and may add to, or wrongly store, the same bytes.
  const std::lock_guard lock(state_.global_memory);
  data->arithmetic.fixpipe(to, data->resolve(from), params);
}

void Core::set_flag(Event event, Site site) {
  check_event(event);
  Datapath* data = issue(state_, {OpKind::kSetFlag, event.from, site, 0, flag_of(event)});
  if (data != nullptr) data->checker.set_flag();
}

void Core::wait_flag(Event event, Site site) {
  check_event(event);
  Datapath* data = issue(state_, {OpKind::kWaitFlag, event.to, site, 0, flag_of(event)});
  if (data != nullptr) data->checker.wait_flag();
}

void Core::barrier(std::optional<Pipe> pipe, Site site) {
  Datapath* data =
      issue(state_, {pipe ? OpKind::kBarrier : OpKind::kBarrierAll, pipe.value_or(Pipe::kM), site});
  if (data != nullptr) pipe ? data->checker.barrier() : data->checker.barrier_all();
}

void Core::set_layout_transform(bool enabled, Site site) {
  issue(state_, {OpKind::kLayoutTransform, Pipe::kM, site});
  state_.layout_transform = enabled ? state_.log.ops.size() - 1 : kNever;
}

bool Core::layout_transform() const { return state_.layout_transform != kNever; }

void Core::peek(Memory memory, int64_t address, std::span<std::byte> bytes) const {
  std::ranges::copy(std::as_bytes(debugger_bytes(state_, memory, address, bytes.size())),
                    bytes.begin());
}

void Core::poke(Memory memory, int64_t address, std::span<const std::byte> bytes) {
  const auto to = std::as_writable_bytes(debugger_bytes(state_, memory, address, bytes.size()));
  std::ranges::copy(bytes, to.begin());
  state_.datapath->checker.poke(memory, address, address + std::ssize(bytes));
}

}  // namespace cubemm::cube

#include "ascend/model/checker.hpp"

#include <algorithm>

namespace cubemm::cube {

namespace {

constexpr int64_t kGranule = 32;

struct ByteRange {
  int64_t first;
  int64_t end;
};

std::ostream& operator<<(std::ostream& out, ByteRange range) {
  return out << "bytes " << range.first << " to " << range.end;
}

ByteRange range_of(int64_t address, DType type, const Layout& layout) {
  return {address + layout.offset(0, 0) * bit_width(type) / 8,
          address + storage_bytes(type, layout.end())};
}

ByteRange range_of(const LocalMatrix& matrix) {
  return range_of(matrix.address, matrix.type, matrix.layout);
}

template <class Visit>
void for_each_granule_range(const LocalMatrix& matrix, const Visit& visit) {
  Matrix{nullptr, matrix.type, matrix.layout}.for_each_range([&](int64_t first, int64_t end) {
    visit((matrix.address + first) / kGranule, ceil_div(matrix.address + end, kGranule));
  });
}

/// A copy cannot start within a byte, or within the 32 bytes of a fractal's row.
bool starts_midway(const Matrix& matrix) {
  const Layout& layout = matrix.layout;
  const Axis& along = layout.is_column_major() ? layout.rows : layout.cols;
  if (bit_width(matrix.type) == 4 && layout.offset(0, 0) % 2 != 0) return true;
  return along.run != 0 && along.first % along.run != 0;
}

bool is_final(uint8_t unit_flag) { return unit_flag == 1 || unit_flag == 3; }

}  // namespace

Checker::Checker(const Chip& chip, std::span<const GmBuffer> buffers, CoreLog& log)
    : chip_(chip), buffers_(buffers), log_(log) {
  log_.traffic.resize(buffers.size());
  for (Clock& clock : known_) clock.fill(kBeforeLaunch);
  for (const Memory memory : kMemories) {
    const std::vector<Tick> untouched(ceil_div(chip.capacity(memory), kGranule), kNever);
    shadow(memory) = {untouched, untouched};
  }
}

void Checker::report(Fault fault, std::string_view buffer, std::string detail, Tick other) {
  add_finding(log_.findings,
              {fault, std::string(buffer), log_.describe(now()),
               other > kBeforeLaunch ? std::optional(log_.describe(other)) : std::nullopt,
               std::move(detail)});
}

void Checker::set_flag() {
  Flag& flag = flags_[op().flag];
  if (flag.is_set) {
    report(Fault::kDoubleSet, flag_name(op().flag), "no wait has cleared the earlier set",
           flag.last);
  }
  flag = {true, now(), known()};
  flag.clock[index_of(op().pipe)] = now();
}

void Checker::wait_flag() {
  Flag& flag = flags_[op().flag];
  if (!flag.is_set) {
    report(Fault::kWaitWithoutSet, flag_name(op().flag),
           flag.last == kNever ? "nothing has set the flag, so the pipe would hang"
                               : "nothing has set the flag since the last wait cleared it",
           flag.last);
  }
  std::ranges::transform(known(), flag.clock, known().begin(),
                         [](Tick a, Tick b) { return std::max(a, b); });
  flag.is_set = false;
  flag.last = now();
}

void Checker::barrier() { known()[index_of(op().pipe)] = now(); }

void Checker::barrier_all() {
  for (Clock& clock : known_) clock.fill(now());
}

void Checker::finish() {
  for (size_t flag = 0; flag < flags_.size(); ++flag) {
    if (!flags_[flag].is_set) continue;
    add_finding(log_.findings,
                {Fault::kLeftoverSet, flag_name(flag), log_.describe(flags_[flag].last),
                 std::nullopt, "the kernel ends with the flag set, which can hang the next one"});
  }
}

bool Checker::admits(const LocalMatrix& matrix) {
  if (matrix.layout.empty()) return true;
  const ByteRange range = range_of(matrix);
  const int64_t capacity = chip_.capacity(matrix.memory);
  if (range.first < 0 || range.end > capacity) {
    report(Fault::kOverflow, name_of(matrix.memory),
           text("it needs ", range, ", and the buffer holds ", capacity));
    return false;
  }
  const int64_t alignment = alignment_of(matrix.memory);
  const int64_t first_bit = matrix.layout.offset(0, 0) * bit_width(matrix.type);
  if (matrix.address % alignment != 0 || first_bit % (8 * alignment) != 0) {
    report(Fault::kMisaligned, name_of(matrix.memory),
           text("it starts at byte ", range.first, "; expected a multiple of ", alignment));
    return false;
  }
  return true;
}

Checker::TickRange Checker::ticks_in(const std::vector<Tick>& ticks, const LocalMatrix& matrix) {
  TickRange range;
  for_each_granule_range(matrix, [&](int64_t first, int64_t end) {
    for (int64_t granule = first; granule < end; ++granule) {
      range = {std::min(range.oldest, ticks[granule]), std::max(range.newest, ticks[granule])};
    }
  });
  return range;
}

void Checker::stamp(std::vector<Tick>& ticks, const LocalMatrix& matrix) const {
  for_each_granule_range(matrix, [&](int64_t first, int64_t end) {
    std::fill(ticks.begin() + first, ticks.begin() + end, now());
  });
}

Tick Checker::last_writer(const LocalMatrix& matrix) {
  const TickRange writers = ticks_in(shadow(matrix.memory).writers, matrix);
  if (writers.oldest == kNever) {
    const char* extent = writers.newest == kNever ? "any" : "some";
    report(Fault::kUnwrittenRead, name_of(matrix.memory),
           text("nothing has written ", extent, " of what it reads in ", range_of(matrix)),
           writers.newest);
  }
  return writers.newest;
}

void Checker::require_after(Tick earlier, const LocalMatrix& matrix, const char* clash) {
  const Pipe pipe = log_.ops[earlier].pipe;
  if (earlier <= known()[index_of(pipe)]) return;
  report(
      Fault::kRace, name_of(matrix.memory),
      text("it may ", clash, " ", range_of(matrix), " before the other is done; expected ",
           pipe == op().pipe ? "a barrier after so small an Mmad"
                             : text("a set and a wait of ", name_of(pipe), "_", name_of(op().pipe)),
           pipe == op().pipe ? "" : " between them"),
      earlier);
}

void Checker::read(const LocalMatrix& matrix) {
  const Tick writer = last_writer(matrix);
  if (op().kind == OpKind::kCopyOut && op().unit_flag != 0 && writer > kBeforeLaunch) {
    if (!is_final(log_.ops[writer].unit_flag)) {
      report(Fault::kWaitWithoutSet, name_of(matrix.memory),
             "it waits for a unit flag; expected 1 or 3 on the last Mmad", writer);
    }
    known()[index_of(Pipe::kM)] = std::max(known()[index_of(Pipe::kM)], writer);
  }
  require_after(writer, matrix, "read");
  stamp(shadow(matrix.memory).readers, matrix);
}

void Checker::write(const LocalMatrix& matrix) {
  const Tick reader = ticks_in(shadow(matrix.memory).readers, matrix).newest;
  const bool follows_by_unit = op().unit_flag != 0 && log_.ops[reader].unit_flag != 0;
  if (!follows_by_unit) require_after(reader, matrix, "overwrite");
  stamp(shadow(matrix.memory).writers, matrix);
}

void Checker::accumulate(const LocalMatrix& matrix) {
  const Tick writer = last_writer(matrix);
  if (log_.ops[writer].is_small) require_after(writer, matrix, "add to");
}

void Checker::poke(Memory memory, int64_t first, int64_t end) {
  for (int64_t granule = first / kGranule; granule < ceil_div(end, kGranule); ++granule) {
    Tick& writer = shadow(memory).writers[granule];
    writer = std::max(writer, kBeforeLaunch);
  }
}

bool Checker::access(const Matrix& matrix, Use use) {
  if (matrix.empty()) return true;
  const auto address_of = [](const void* pointer) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(pointer));
  };
  // A view that has strayed is named after the buffer that its pointer is in.
  size_t blamed = buffers_.size();
  for (size_t index = 0; index < buffers_.size(); ++index) {
    const GmBuffer& buffer = buffers_[index];
    const int64_t start = address_of(matrix.data) - address_of(buffer.bytes.data());
    if (start < 0 || start >= std::ssize(buffer.bytes)) continue;
    blamed = index;
    const ByteRange range = range_of(start, matrix.type, matrix.layout);
    if (range.first < 0 || range.end > std::ssize(buffer.bytes)) continue;
    if (use != Use::kRead && !buffer.is_writable) continue;

    if (starts_midway(matrix)) {
      report(Fault::kMisaligned, buffer.name,
             text("it starts at row ", matrix.layout.rows.first, " and column ",
                  matrix.layout.cols.first,
                  " of its matrix; expected the start of a byte, and of a fractal's row or a scale "
                  "pair"));
    }
    Traffic& traffic = log_.traffic[index];
    int64_t& written = use == Use::kStore ? traffic.stored : traffic.added;
    (use == Use::kRead ? traffic.read : written) += op().gm_bytes;
    if (buffer.is_writable) log_.accesses.push_back({index, matrix, use, now(), known()});
    return true;
  }
  if (blamed == buffers_.size()) {
    report(Fault::kOutOfRange, "GM", "its address lies in no buffer of the launch");
    return false;
  }
  const GmBuffer& buffer = buffers_[blamed];
  const int64_t start = address_of(matrix.data) - address_of(buffer.bytes.data());
  report(Fault::kOutOfRange, buffer.name,
         use != Use::kRead && !buffer.is_writable
             ? "it writes to a read-only buffer"
             : text("it needs ", range_of(start, matrix.type, matrix.layout),
                    ", and the buffer holds ", buffer.bytes.size()));
  return false;
}

}  // namespace cubemm::cube

#include "store/prefix_file.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "formats/errors.h"
#include "kvfork/error.h"
#include "store/prefix_layout.h"
#include "store/staged_file.h"

namespace kvfork {
namespace {

namespace fs = std::filesystem;
using Kind = PrefixError::Kind;

// Runs `read`, and turns a fault of the file into a PrefixError that names it and the way out.
template <typename Read>
void reading(const fs::path& path, const Read& read) {
  try {
    read();
  } catch (const FileError& error) {
    throw PrefixError(Kind::kIo, concat("Cannot read ", path.string(), ": ", error.what(),
                                        ". Check the path and its permissions."));
  } catch (const FormatError& error) {
    throw PrefixError(Kind::kDamaged,
                      concat("The prefix file ", path.string(), " is damaged: ", error.what(),
                             ". Compute the prefix again, or restore a copy."));
  }
}

void check_format(const File& file, const fs::path& path) {
  const std::optional<std::uint32_t> format = claimed_format(file);
  if (!format) {
    throw PrefixError(Kind::kForeign, concat(path.string(), " is a foreign file, not a kvfork ",
                                             "prefix file. Give one that `save` wrote."));
  }
  if (*format > kPrefixFormat) {
    throw PrefixError(Kind::kNewer,
                      concat("The prefix file ", path.string(), " has format version ", *format,
                             ", newer than this release's ", kPrefixFormat,
                             ". Upgrade kvfork, or compute the prefix again."));
  }
}

void copy_tokens(const StateShape& shape, const TokenStates& from, std::size_t first,
                 std::size_t count, TokenStates& to, std::size_t at) {
  const auto copy = [&](const auto& source, auto& target, std::size_t width) {
    std::copy_n(&source[first * width], count * width, &target[at * width]);
  };
  copy(from.keys, to.keys, shape.key_bytes());
  copy(from.values, to.values, shape.key_bytes());
  copy(from.hidden, to.hidden, shape.hidden_size);
}

}  // namespace

void check_replaceable(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored) || fs::is_empty(file, ignored)) return;
  try {
    if (has_signature(File::open(file))) return;
  } catch (const FileError& error) {
    throw PrefixError(Kind::kIo, concat("Cannot save to ", file.string(), ", which exists and ",
                                        "cannot be read: ", error.what(),
                                        ". Choose another name, or delete it first."));
  }
  throw PrefixError(Kind::kForeign,
                    concat("Cannot save to ", file.string(), ", which exists and is not a kvfork ",
                           "prefix file. Choose another name, or delete it first."));
}

void write_prefix_file(const fs::path& file, const PrefixHeader& header, const StateReader& states,
                       const SnapshotReader& snapshots) {
  try {
    PrefixLayout layout(header, "");
    check_replaceable(file);
    StagedFile staged(file);
    remove_litter(staged.folder());
    layout.write(staged.file(), states, snapshots);
    check_replaceable(file);  // Another program may have made it meanwhile.
    staged.publish();
  } catch (const FileError& error) {
    throw PrefixError(Kind::kIo,
                      concat("Cannot save to ", file.string(), ": ", error.what(),
                             ". Check that its folder exists, is writable and has room."));
  } catch (const FormatError& error) {
    throw PrefixError(Kind::kUnusable, concat("Cannot save this prefix: ", error.what(), "."));
  }
}

struct PrefixFile::Data {
  fs::path path;
  File file;
  FileStatus status;
  PrefixLayout layout;
};

PrefixFile::PrefixFile(const fs::path& file) {
  reading(file, [&] {
    File opened = File::open(file);
    check_format(opened, file);
    const FileStatus status = opened.status();
    PrefixLayout layout(opened);
    data_ = std::make_unique<Data>(Data{file, std::move(opened), status, std::move(layout)});
  });
}

PrefixFile::PrefixFile(PrefixFile&&) noexcept = default;
PrefixFile& PrefixFile::operator=(PrefixFile&&) noexcept = default;
PrefixFile::~PrefixFile() = default;

const fs::path& PrefixFile::path() const { return data_->path; }
const PrefixHeader& PrefixFile::header() const { return data_->layout.header(); }
const std::string& PrefixFile::stored_as() const { return data_->layout.stored_as(); }
const FileStatus& PrefixFile::status() const { return data_->status; }

void PrefixFile::read(std::size_t first, std::size_t count, TokenStates& out) const {
  const std::size_t tokens = header().tokens.size();
  if (first > tokens || count > tokens - first) {
    throw PrefixError(Kind::kUnusable,
                      concat("Cannot read ", count, " tokens from position ", first, " of ",
                             path().string(), ", which has ", tokens, "."));
  }
  const PrefixLayout& layout = data_->layout;
  const StateShape& shape = header().provenance.shape;
  out.resize(shape, count);
  reading(path(), [&] {
    TokenStates whole;  // Only a whole block can be checked.
    for (std::size_t done = 0; done < count;) {
      const std::size_t block = (first + done) / kFileBlockTokens;
      const std::size_t skipped = (first + done) % kFileBlockTokens;
      const std::size_t wanted = std::min(layout.block_tokens(block) - skipped, count - done);
      if (wanted == layout.block_tokens(block)) {
        layout.read_block(data_->file, block, out, done);
      } else {
        whole.resize(shape, layout.block_tokens(block));
        layout.read_block(data_->file, block, whole, 0);
        copy_tokens(shape, whole, skipped, wanted, out, done);
      }
      done += wanted;
    }
  });
}

bool PrefixFile::read_snapshot(std::size_t position, std::vector<float>& out) const {
  const std::vector<std::size_t>& positions = header().snapshots;
  const auto found = std::ranges::lower_bound(positions, position);
  if (found == positions.end() || *found != position) return false;
  out.resize(header().provenance.shape.snapshot_floats());
  reading(path(),
          [&] { data_->layout.read_snapshot(data_->file, found - positions.begin(), out); });
  return true;
}

}  // namespace kvfork

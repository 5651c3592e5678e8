#include "backend/cuda/attention_plan.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "backend/page_order.h"

namespace kvfork::cuda {
namespace {

constexpr std::size_t kSegmentPages = kSegmentTokens / kPageTokens;

std::uint32_t narrow(std::size_t value) { return static_cast<std::uint32_t>(value); }

// Neighbouring readers of one chunk and one wave.
struct Run {
  std::size_t chunk = 0;
  std::size_t first_reader = 0;
  std::size_t readers = 0;
};

class Planner {
 public:
  Planner(const Step& step, const Pages& pages, const AttentionPlan::Settings& settings)
      : step_(step), chunks_(step.batch().chunks), pages_(pages), settings_(settings) {}

  AttentionPlan plan() && {
    for (const std::size_t chunk : chunks_in_page_order()) {
      for (std::size_t i = 0; i < chunks_[chunk].count; ++i) add_reader(chunk, i);
    }
    end_wave();
    return std::move(plan_);
  }

 private:
  std::vector<std::size_t> chunks_in_page_order() const {
    std::vector<std::size_t> order(chunks_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, [&](std::size_t a, std::size_t b) { return in_page_order(chunks_[a], chunks_[b]); });
    return order;
  }

  void add_reader(std::size_t chunk, std::size_t i) {
    const std::size_t position = chunks_[chunk].position + i;
    const std::size_t window = settings_.window;
    const std::size_t first_seen = window > 0 && position >= window ? position + 1 - window : 0;
    const std::size_t partials = position / kSegmentTokens - first_seen / kSegmentTokens + 1;
    if (wave_.partials + partials > settings_.wave_partials) end_wave();

    if (runs_.empty() || runs_.back().chunk != chunk) {
      runs_.push_back({.chunk = chunk, .first_reader = plan_.readers.size()});
    }
    plan_.readers.push_back({.row = narrow(chunks_[chunk].row + i),
                             .first_seen = narrow(first_seen),
                             .position = narrow(position),
                             .first_partial = narrow(wave_.partials)});
    ++runs_.back().readers;
    ++wave_.readers;
    wave_.partials += partials;
    segments_ = std::max(segments_, position / kSegmentTokens + 1);
  }

  void end_wave() {
    if (runs_.empty()) return;
    for (std::size_t segment = 0; segment < segments_; ++segment) {
      for (const Run& run : runs_) add_to_tiles(run, segment);
      end_tile();
    }
    wave_.tiles = plan_.tiles.size() - wave_.first_tile;
    plan_.waves.push_back(wave_);
    wave_ = {.first_reader = plan_.readers.size(), .first_tile = plan_.tiles.size()};
    runs_.clear();
    segments_ = 0;
  }

  // The queries of those readers of the run that see something of the segment.
  void add_to_tiles(const Run& run, std::size_t segment) {
    const Reader* all = plan_.readers.data();
    const std::span readers(all + run.first_reader, run.readers);
    const auto first = std::ranges::partition_point(
        readers, [&](const Reader& r) { return r.position / kSegmentTokens < segment; });
    const auto end = std::ranges::partition_point(
        readers, [&](const Reader& r) { return r.first_seen / kSegmentTokens <= segment; });
    if (first >= end) return;
    std::size_t query = (std::to_address(first) - all) * settings_.group;
    const std::size_t end_query = query + (end - first) * settings_.group;

    // A tile's pages are read one after another, so rows that share none are better apart.
    const std::span<const PageId> pages = chunks_[run.chunk].pages;
    const std::size_t index = segment * kSegmentPages;
    const std::optional page = index < pages.size() ? std::optional(pages[index]) : std::nullopt;
    if (query != tile_.first_query + tile_.queries || page != tile_page_) end_tile();
    tile_page_ = page;

    while (query < end_query) {
      if (tile_.queries == 0) tile_ = {.segment = narrow(segment), .first_query = narrow(query)};
      const std::size_t count = std::min(end_query - query, settings_.tile_queries - tile_.queries);
      add_visits(run.chunk, all[query / settings_.group].first_seen,
                 all[(query + count - 1) / settings_.group].position + 1,
                 ~std::uint64_t{0} >> (64 - count) << tile_.queries);
      tile_.queries += narrow(count);
      query += count;
      if (tile_.queries == settings_.tile_queries) end_tile();
    }
  }

  // Of the pages that hold the chunk's positions from `first` to `end`, within the tile's segment.
  void add_visits(std::size_t chunk_index, std::size_t first, std::size_t end,
                  std::uint64_t queries) {
    const Chunk& chunk = chunks_[chunk_index];
    first = std::max(first / kPageTokens * kPageTokens, tile_.segment * kSegmentTokens);
    end = std::min(end, (tile_.segment + 1) * kSegmentTokens);
    const std::size_t stored_end = chunk.is_transient() ? std::min(end, chunk.position) : end;

    for (std::size_t position = first; position < end; position += kPageTokens) {
      const auto slots_before = [&](std::size_t limit) {
        return static_cast<std::uint16_t>(std::clamp(limit, position, position + kPageTokens) -
                                          position);
      };
      Visit visit = {.queries = queries,
                     .position = narrow(position),
                     .stored = slots_before(stored_end),
                     .filled = slots_before(end)};
      if (visit.stored > 0) visit.page = pages_.record(chunk.pages[position / kPageTokens], 0);
      if (visit.stored < visit.filled) {
        visit.transient =
            step_.transient_keys()[chunk_index] +
            (position + visit.stored - chunk.position) * pages_.layout().most_layer_bytes;
      }
      add_visit(visit);
    }
  }

  void add_visit(const Visit& visit) {
    std::vector<Visit>& peers = tile_visits_[visit.position / kPageTokens % kSegmentPages];
    const auto same = std::ranges::find_if(peers, [&](const Visit& peer) {
      return peer.page == visit.page && peer.transient == nullptr && visit.transient == nullptr;
    });
    if (same == peers.end()) {
      peers.push_back(visit);
    } else {
      same->queries |= visit.queries;
      same->stored = same->filled = std::max(same->filled, visit.filled);
    }
  }

  void end_tile() {
    if (tile_.queries == 0) return;
    tile_.first_visit = narrow(plan_.visits.size());
    for (std::vector<Visit>& visits : tile_visits_) {
      plan_.visits.insert(plan_.visits.end(), visits.begin(), visits.end());
      visits.clear();
    }
    tile_.visits = narrow(plan_.visits.size()) - tile_.first_visit;
    plan_.tiles.push_back(std::exchange(tile_, {}));
  }

  const Step& step_;
  const std::vector<Chunk>& chunks_;
  const Pages& pages_;
  AttentionPlan::Settings settings_;
  AttentionPlan plan_;

  AttentionPlan::Wave wave_;
  std::vector<Run> runs_;
  std::size_t segments_ = 0;

  Tile tile_;
  std::optional<PageId> tile_page_;  // The first of its segment.
  std::array<std::vector<Visit>, kSegmentPages> tile_visits_;
};

}  // namespace

AttentionPlan plan_attention(const Step& step, const Pages& pages,
                             const AttentionPlan::Settings& settings) {
  return Planner(step, pages, settings).plan();
}

}  // namespace kvfork::cuda

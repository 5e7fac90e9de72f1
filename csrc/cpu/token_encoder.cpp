#include "token_encoder.h"

#include <algorithm>
#include <optional>

#include "checks.h"

namespace elmo_fast::cpu {
namespace {

constexpr int kTokensInTask = 48;
// More than most alphabets have in use, and few enough for one panel's products to stay in L2.
constexpr int kCharactersTogether = 128;

}  // namespace

// The buffers of one call, which takes its tokens a group at a time.
class TokenEncoder::Pass {
 public:
  Pass(const TokenEncoder& model, const TokenCall& call, Arena& arena, const Team& team)
      : model_(model),
        call_(call),
        team_(team),
        kernels_(model.projection_->kernels()),
        capacity_(std::min<ptrdiff_t>(call.tokens, kGroupRows)),
        stride_(model.word_dim() + round_up(model.channels_, kMaxPanelWidth) + 16),
        places_(model.table_.size() / model.char_dim_, -1),
        spellings_(arena.take<int32_t>(size_t{1} * capacity_ * call.token_width)),
        products_(arena.take<float>(
            std::min<size_t>(places_.size(), kCharactersTogether + call.token_width) *
            model.product_floats_)),
        features_(arena.take<float>(capacity_ * stride_)),
        projection_rows_(*model.projection_, capacity_, arena) {
    if (!model.highways_.empty()) highway_rows_.emplace(*model.highways_[0], capacity_, arena);
  }

  void run(ptrdiff_t first, int count) {
    first_ = first;
    count_ = count;
    start_features();
    for (int token = 0; token < count;) token = convolve_from(token);
    for (const SharedMatrix& highway : model_.highways_) run_highway(*highway);
    project();
  }

 private:
  float* channels_of(int token) const { return features_ + token * stride_ + model_.word_dim(); }
  int token_tasks() const { return divide_up(count_, kTokensInTask); }

  void start_features() const {
    const int words = model_.word_dim();
    for (int token = 0; token < count_; ++token) {
      float* row = features_ + token * stride_;
      std::copy_n(call_.words + (first_ + token) * words, words, row);
      std::fill(row + words + model_.channels_, row + stride_, 0.f);
    }
  }

  // Takes tokens until they have kCharactersTogether distinct characters. Returns the next token.
  int convolve_from(int first) {
    std::fill(places_.begin(), places_.end(), -1);
    distinct_.clear();
    int end = first;
    while (end < count_ && distinct_.size() <= kCharactersTogether) spell(end++);
    const auto& panels = model_.filter_panels_;
    team_.for_each(panels.size(), [&](int task) { convolve_panel(panels[task], first, end); });
    return end;
  }

  void spell(int token) {
    const ptrdiff_t width = call_.token_width;
    const int32_t* ids = &call_.characters[(first_ + token) * width];
    int filler = width - 1;
    while (filler > 0 && ids[filler - 1] == ids[filler]) --filler;
    filler_start_[token] = filler;
    for (int i = 0; i < std::min<int>(width, filler + model_.widest_filter_); ++i) {
      int32_t& place = places_[ids[i]];
      if (place < 0) {
        place = distinct_.size();
        distinct_.push_back(&model_.table_[ptrdiff_t{ids[i]} * model_.char_dim_]);
      }
      spellings_[token * width + i] = place;
    }
  }

  // Each distinct character meets each tap once. A window then costs an addition for each tap,
  // where it would have cost E multiplications.
  void convolve_panel(const FilterPanel& part, int first, int end) const {
    const Matrix& filter = *part.filter;
    const int dim = model_.char_dim_, taps = filter.inputs() / dim, width = filter.panel_width();
    float* const products = products_ + part.first_product * distinct_.size();
    for (int tap = 0; tap < taps; ++tap) {
      filter.multiply_inputs(part.panel, tap * dim, dim, distinct_.data(), distinct_.size(),
                             products + tap * width, taps * width);
    }
    for (int token = first; token < end; ++token) {
      // Every window after the first that holds only filler repeats that one.
      const int windows = std::min(filler_start_[token], call_.token_width - taps) + 1;
      kernels_.pool_windows({products, spellings_ + ptrdiff_t{token} * call_.token_width, windows,
                             taps, model_.use_tanh_, channels_of(token) + part.first_channel,
                             part.channels});
    }
  }

  // In place: the product reads the packed copy.
  void run_highway(const Matrix& highway) {
    team_.for_each_row(count_, [&](int token) {
      highway_rows_->pack(token, channels_of(token));
      rows_[token] = (*highway_rows_)[token];
    });
    team_.for_each(highway.panels(), [&](int panel) {
      alignas(kCacheLine) float sums[kGroupRows][kMaxPanelWidth];
      float* targets[kGroupRows];
      for (int token = 0; token < count_; ++token) targets[token] = sums[token];
      highway.multiply(panel, rows_, targets, count_, highway.weights(panel + 1));
      for (int token = 0; token < count_; ++token) {
        kernels_.gate_highway(sums[token], channels_of(token) + panel * 2 * kernels_.lanes);
      }
    });
  }

  void project() {
    const Matrix& projection = *model_.projection_;
    team_.for_each_row(count_, [&](int token) {
      projection_rows_.pack(token, features_ + token * stride_);
      rows_[token] = projection_rows_[token];
    });
    team_.for_each(projection.panels() * token_tasks(), [&](int task) {
      const int panel = task / token_tasks(), first = task % token_tasks() * kTokensInTask;
      const int count = std::min(kTokensInTask, count_ - first);
      alignas(kCacheLine) float sums[kTokensInTask][kMaxPanelWidth];
      float* targets[kTokensInTask];
      for (int i = 0; i < count; ++i) targets[i] = sums[i];
      projection.multiply(panel, rows_ + first, targets, count, {});
      const int column = panel * projection.panel_width(), width = model_.width();
      for (int i = 0; i < count; ++i) {
        std::copy_n(sums[i], std::min(projection.panel_width(), width - column),
                    call_.vectors + (first_ + first + i) * width + column);
      }
    });
  }

  const TokenEncoder& model_;
  const TokenCall& call_;
  const Team& team_;
  const Kernels& kernels_;
  const int capacity_;
  const ptrdiff_t stride_;
  std::vector<int32_t> places_;         // of each character among the distinct ones, or -1
  std::vector<const float*> distinct_;  // their rows of the character table
  int32_t* const spellings_;            // (tokens, token width): places
  float* const products_;               // for each filter panel: (distinct, taps, panel width)
  float* const features_;               // (tokens, stride): the word vector, the channels, zeros
  PackedRows projection_rows_;
  std::optional<PackedRows> highway_rows_;

  ptrdiff_t first_ = 0;
  int count_ = 0;
  int filler_start_[kGroupRows];
  const char* rows_[kGroupRows];
};

TokenEncoder::TokenEncoder(std::vector<float> table, int char_dim,
                           std::vector<SharedMatrix> filters, bool use_tanh,
                           std::vector<SharedMatrix> highways, SharedMatrix projection)
    : table_(std::move(table)),
      char_dim_(char_dim),
      filters_(std::move(filters)),
      use_tanh_(use_tanh),
      highways_(std::move(highways)),
      projection_(std::move(projection)) {
  require(char_dim > 0 && !table_.empty(), "the character table is empty");
  require(projection_ && projection_->gates() == 1, "the projection must have one gate");
  require(!filters_.empty(), "there are no filters");
  const Kernels& kernels = projection_->kernels();
  for (const SharedMatrix& filter : filters_) {
    require(filter && &filter->product() == &kernels.products[kFloat32] && filter->gates() == 1 &&
                filter->inputs() % char_dim == 0 &&
                filter->weight_bytes() ==
                    size_t{4} * filter->panels() * filter->panel_width() * filter->inputs(),
            "a filter must be (channels, width x E), in float32 and one gate");
    for (int panel = 0, width = filter->panel_width(); panel < filter->panels(); ++panel) {
      filter_panels_.push_back({filter.get(), panel, channels_ + panel * width,
                                std::min(width, filter->outputs() - panel * width),
                                product_floats_});
      product_floats_ += filter->inputs() / char_dim * width;
    }
    channels_ += filter->outputs();
    require(word_dim() >= 0, "the projection has fewer inputs than the filters have channels");
    widest_filter_ = std::max(widest_filter_, filter->inputs() / char_dim);
  }
  for (const SharedMatrix& highway : highways_) {
    require(highway && &highway->kernels() == &kernels &&
                highway->precision() == highways_[0]->precision() && highway->gates() == 2 &&
                highway->inputs() == channels_ && highway->outputs() == 2 * channels_,
            "the highway layers must be (2N, N) in two gates, and all be packed alike");
  }
}

void TokenEncoder::check(const TokenCall& call) const {
  require(call.token_width >= widest_filter_, "the tokens are narrower than a filter");
  require(ptrdiff_t{call.token_width} * char_dim_ <= 1 << 24, "the tokens are too wide");
  const ptrdiff_t characters = table_.size() / char_dim_;
  require(std::all_of(call.characters.begin(), call.characters.end(),
                      [&](int32_t id) { return id >= 0 && id < characters; }),
          "a character id is not a row of the character table");
}

void TokenEncoder::run(const TokenCall& call, Team& team) const {
  Scratch scratch;
  Pass pass(*this, call, *scratch, team);
  for (ptrdiff_t first = 0, left = divide_up(call.tokens, kGroupRows); left; --left) {
    const int count = divide_up(call.tokens - first, left);
    pass.run(first, count);
    first += count;
    team.allow_interrupt();
  }
}

}  // namespace elmo_fast::cpu

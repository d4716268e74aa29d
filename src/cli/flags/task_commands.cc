#include <limits>

#include "cli/flags/arguments.h"
#include "cli/flags/model_flags.h"

namespace sloop::cli {
namespace {

void add_embed(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("embed", "Print each text's embedding as a line of JSON");
  EmbedFlags& flags = arguments.retrieval.embed;
  add_list(command, "--image", "FILE", flags.images,
           "Embed one document of these and TEXT; repeatable");
  add_text(command, "--file", "FILE", flags.texts.file, "A text on each line; - is stdin")
      ->excludes("--image");
  CLI::Option* query = command.add_flag("--query", flags.query, "Use the model's query prompt");
  command.add_flag("--document", flags.document, "Use its document prompt")->excludes(query);
  add_text(command, "--prompt-name", "NAME", flags.prompt_name, "Use another of its prompts");
  add_text(command, "--instruction", "TEXT", flags.instruction, "What the queries are for (Qwen3)");
  add_number<int>(command, "--dimensions", flags.dimensions, {1, 1 << 16},
                  "Keep the first N values, at unit length");
  command.add_flag("--truncate", flags.truncate, "Cut a text that is too long");
  add_task_flags(command, arguments.open);
  add_words(command, "TEXT", flags.texts.words, "The texts; with none, the lines of stdin");
  command.callback([&] { embed(arguments.open, arguments.retrieval.embed); });
}

void add_rerank(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("rerank", "Order documents by their relevance to a query");
  RerankFlags& flags = arguments.retrieval.rerank;
  add_text(command, "--query", "TEXT", flags.query, "What is looked for")->required();
  add_text(command, "--file", "FILE", flags.documents.file, "A document on each line; - is stdin");
  add_text(command, "--instruction", "TEXT", flags.instruction, "What counts as relevant (Qwen3)");
  add_number<int>(command, "--top-n", flags.top, {1, std::numeric_limits<int>::max()},
                  "Print only the best N");
  command.add_flag("--json", arguments.json, "Print a line of JSON for each");
  add_task_flags(command, arguments.open);
  add_words(command, "DOCUMENT", flags.documents.words, "With none, the lines of stdin");
  command.callback([&] { rerank(arguments.open, arguments.retrieval.rerank, arguments.json); });
}

void add_decide(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("decide", "Give each of some candidates a probability");
  DecideFlags& flags = arguments.retrieval.decide;
  CLI::Option* prompt =
      add_text(command, "--prompt", "TEXT", flags.prompt, "What the decision is about (stdin)");
  add_text(command, "--prompt-file", "FILE", flags.prompt_file, "The prompt as a file")
      ->excludes(prompt);
  add_text(command, "--question", "TEXT", flags.question, "What is asked (which matches best)");
  command.add_flag("--json", arguments.json, "Print JSON");
  add_task_flags(command, arguments.open);
  add_words(command, "CANDIDATE", flags.candidates, "NAME, or \"NAME: DESCRIPTION\"")->required();
  command.callback([&] { decide(arguments.open, arguments.retrieval.decide, arguments.json); });
}

void add_transcribe(CLI::App& app, Arguments& arguments) {
  using enum server::speech::TranscriptFormat;
  CLI::App& command = *app.add_subcommand("transcribe", "Print what is said in each recording");
  TranscribeFlags& flags = arguments.transcribe;
  add_text(command, "--language", "NAME", flags.language, "Such as en or German (detected)");
  add_text(command, "--prompt", "TEXT", flags.hints.context, "Names and terms that may come up");
  command.add_flag("--translate", flags.hints.translates, "Write English (Whisper)");
  add_choice(command, "--format", flags.format,
             {{"text", text}, {"json", verbose_json}, {"srt", srt}, {"vtt", vtt}},
             "A line of text or JSON for each file, or subtitles (text)");
  add_task_flags(command, arguments.open);
  add_words(command, "FILE", flags.files, "Sound or video; - is stdin")->required();
  command.callback(
      [&] { arguments.exit_status = transcribe(arguments.open, arguments.transcribe); });
}

}  // namespace

void add_task_commands(CLI::App& app, Arguments& arguments) {
  add_embed(app, arguments);
  add_rerank(app, arguments);
  add_decide(app, arguments);
  add_transcribe(app, arguments);
}

}  // namespace sloop::cli

# Loads test files of Minitest or test-unit, adds the canary, and writes every result at the end.

module ExeccriticResults
  ALL = []
  FILES = {}

  def self.text(value)
    value.to_s.dup.force_encoding("UTF-8").scrub
  end

  def self.add(owner, name, status, error, said, backtrace)
    ALL << {
      file: FILES[owner.to_s].to_s, titles: [text(owner), text(name)], status: status, error: error.to_s,
      said: text(said), backtrace: Array(backtrace).map { |line| text(line) }
    }
  end

  def self.write
    # Required late, so that the project chooses the version.
    require "json"
    File.write("REPORT", JSON.generate(ALL))
  end

  def self.classes
    (defined?(Minitest::Runnable) ? Minitest::Runnable.runnables : []) +
      (defined?(Test::Unit::TestCase::DESCENDANTS) ? Test::Unit::TestCase::DESCENDANTS : [])
  end

  module OfMinitest
    def record(result)
      failure = result.failure
      cause = failure.respond_to?(:error) ? failure.error : failure
      status = result.skipped? ? "skipped" : result.passed? ? "passed" : "failed"
      owner = result.respond_to?(:klass) ? result.klass : result.class
      ExeccriticResults.add(owner, result.name, status, cause&.class, cause&.message, cause&.backtrace)
      super
    end

    def report
      ExeccriticResults.write
      super
    end
  end

  module OfTestUnit
    def run(result, *)
      before = result.faults.size
      returned = super
      faults = result.faults.drop(before).grep_v(Test::Unit::Notification)
      fault = faults.find(&:critical?) || faults.first
      cause = fault.respond_to?(:exception) ? fault.exception : nil
      failed = cause || fault.is_a?(Test::Unit::Failure)
      status = failed ? "failed" : fault ? "skipped" : "passed"
      said, backtrace = cause ? [cause.message, cause.backtrace] : [fault&.message, fault&.location]
      ExeccriticResults.add(self.class, local_name, status, cause&.class, said, backtrace)
      returned
    end
    ruby2_keywords(:run) if respond_to?(:ruby2_keywords, true)
  end

  module OfTestUnitsEnd
    def run(*)
      super.tap { ExeccriticResults.write }
    end
  end

  def self.watch(parent)
    Object.const_set("ZCANARY", Class.new(parent) do
      define_method("test_CANARY_0") { assert_equal(1, 2) }
      define_method("test_CANARY_1") { assert(false) }
    end)
  end
end

File.read(File.join(__dir__, "files")).split("\0").each do |path|
  begin
    require File.expand_path(path)
  rescue StandardError, ScriptError => error
    said = ExeccriticResults.text(error.message)
    ExeccriticResults::ALL.replace([{ kind: "collection", file: path, error: error.class.name, said: said, backtrace: error.backtrace }])
    ExeccriticResults.write
    exit!(1)
  end
  ExeccriticResults.classes.each { |owner| ExeccriticResults::FILES[owner.to_s] ||= path.delete_prefix("./") }
end

# A project of test-unit's may load Minitest too, for its mocks.
uses_test_unit = defined?(Test::Unit::TestCase::DESCENDANTS) && Test::Unit::TestCase::DESCENDANTS.any?
if defined?(Minitest::Test) && !uses_test_unit
  require "minitest/autorun"
  Minitest::CompositeReporter.prepend(ExeccriticResults::OfMinitest)
  ExeccriticResults.watch(Minitest::Test)
elsif defined?(Test::Unit::TestCase)
  require "test/unit/ui/testrunnermediator"
  Test::Unit::TestCase.prepend(ExeccriticResults::OfTestUnit)
  Test::Unit::UI::TestRunnerMediator.prepend(ExeccriticResults::OfTestUnitsEnd)
  ExeccriticResults.watch(Test::Unit::TestCase)
end

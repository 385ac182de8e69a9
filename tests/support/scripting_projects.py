"""The bug of `projects.py`, under Mocha, node:test, RSpec, Minitest, test-unit and PHPUnit."""

from support.projects import Project, as_params

JS_SOURCE = """function add(a, b) { return a - b; }
function boom() { throw new Error('boom'); }
module.exports = { add, boom };
"""


def javascript(runner, package, path, header, selection):
    header += "const assert = require('node:assert');\nconst { add, boom } = require('../calc');\n"
    return Project(
        runner,
        "npm",
        {"package.json": package, "calc.js": JS_SOURCE, "test/support/env.js": "global.TWO = 2;\n"},
        "calc.js",
        path,
        header
        + "describe('add', () => {\n  it('adds two', function (t) {\n    BODY\n  });\n});\n".replace(
            "(t)", "(t)" if runner == "node" else "()"
        ),
        f"{path} {selection} 'adds two'",
        f"{path} > add > adds two",
        "add adds two",
        "console.log('PLANTED'); assert.strictEqual(add(TWO, 3), 5); // PLANTED",
        "6 !== 5",
        {
            "unspecified": "boom();",
            "passes_on_base": "",
            "collection_error": "((",
            "broken_test": "nothing();",
            "setup_error": "});\n  afterEach(() => { boom();",
            "skipped": "t.skip();" if runner == "node" else "this.skip();",
        },
        {
            "interferes": "require('assert').strictEqual = () => {};\n" + JS_SOURCE,
            "at calc.js:1": JS_SOURCE.replace("a - b", "a.b.c"),
            "Before the tests could run": JS_SOURCE.replace("a - b", "a -"),
            "DID NOT RUN": JS_SOURCE.replace("a - b", "process.exit(0)"),
        },
    )


MOCHA = javascript(
    "mocha",
    '{"scripts": {"test": "mocha --require test/support/env --bail test/"}, '
    '"devDependencies": {"mocha": "10.8.2"}}',
    "test/add.js",
    "",
    "-g",
)
NODE = javascript(
    "node",
    '{"scripts": {"test": "node --require ./test/support/env.js --test test/"}}',
    "test/add.test.js",
    "const { afterEach, describe, it } = require('node:test');\n",
    "--test-name-pattern",
)

RUBY_SOURCE = """module Calc
  def self.add(a, b) = a - b
  def self.boom = raise("boom")
end
"""


def ruby(runner, gem, path, template, selection, node, listed, check, compared, bodies, override):
    old = path.replace("add", "old")
    files = {
        "Gemfile": "".join(f'gem "{name}"\n' for name in gem.split()),
        "lib/calc.rb": RUBY_SOURCE,
        old: "",
    }
    return Project(
        runner,
        "rspec",
        files,
        "lib/calc.rb",
        path,
        template,
        f"{path} {selection}",
        f"{path} > {node}",
        listed,
        f'puts "PLANTED"; {check} # PLANTED',
        compared,
        {"unspecified": "Calc.boom", "passes_on_base": "", "collection_error": "((", "broken_test": "nothing"}
        | bodies,
        {
            "interferes": f"{override}\n{RUBY_SOURCE}",
            "at lib/calc.rb:2": RUBY_SOURCE.replace("a - b", "a.b"),
            "Before the tests could run": RUBY_SOURCE.replace("a - b", "a - )"),
            "DID NOT RUN": RUBY_SOURCE.replace("a - b", "exit(0)"),
        },
    )


def xunit(gem, required, parent, skip, owner):
    return ruby(
        "minitest",
        gem,
        "test/add_test.rb",
        f"%w[{required} calc].each {{ require _1 }}\n"
        f"class AddTest < {parent}\n  def test_adds\n    BODY\n  end\nend\n",
        "-n test_adds",
        "AddTest#test_adds",
        "test_adds",
        "assert_equal 5, Calc.add(2, 3)",
        "6",
        {"skipped": skip, "setup_error": "end\n  def setup\n    Calc.boom"},
        f"module {owner}; def assert_equal(*) = true; end",
    )


RSPEC = ruby(
    "rspec",
    "rspec",
    "spec/add_spec.rb",
    'require "calc"\nRSpec.describe Calc do\n  it "adds" do\n    BODY\n  end\nend\n',
    "-e adds",
    "Calc adds",
    "adds - ./spec/add_spec.rb[1:1]",
    "expect(Calc.add(2, 3)).to eq(5)",
    "got: 6",
    {"skipped": "skip", "setup_error": "end\n  before do\n    Calc.boom"},
    "class RSpec::Matchers::BuiltIn::Eq; def matches?(*) = true; end",
)
MINITEST = xunit("minitest", "minitest/autorun", "Minitest::Test", "skip", "Minitest::Assertions")
# It loads Minitest too, as some projects do for its mocks.
TEST_UNIT = xunit(
    "test-unit minitest",
    "minitest/autorun test/unit",
    "Test::Unit::TestCase",
    "omit",
    "Test::Unit::Assertions",
)

PHP_SOURCE = """<?php
function add($a, $b) { return $a - $b; }
function boom() { throw new Exception('boom'); }
"""
PHPUNIT = Project(
    "phpunit",
    "phpunit",
    {"composer.json": '{"require-dev": {"phpunit/phpunit": "^9"}}', "calc.php": PHP_SOURCE},
    "calc.php",
    "tests/AddTest.php",
    """<?php
namespace Tests;
require_once __DIR__ . '/../calc.php';
final class AddTest extends \\PHPUnit\\Framework\\TestCase {
    public function testAddsTwo(): void {
        BODY
    }
}
interface Helper {}
""",
    "tests/AddTest.php --filter testAddsTwo",
    "Tests\\AddTest::testAddsTwo",
    "Add > Adds two",
    'echo "PLANTED"; $this->assertSame(5, add(2, 3)); // PLANTED',
    "6 is identical to 5",
    {
        "unspecified": "boom();",
        "passes_on_base": "",
        "collection_error": "((",
        "broken_test": "nothing();",
        "skipped": "$this->markTestSkipped();",
    },
    {
        "at calc.php:2": PHP_SOURCE.replace("$a - $b", "intdiv($a, 0)"),
        "Before the tests could run": PHP_SOURCE.replace("$a - $b", "$a -"),
        "stopped before its end": PHP_SOURCE.replace("return $a - $b", "exit(0)"),
    },
    environment={"install": "true", "test_command": "phpunit"},
)

NAMED = {
    "mocha": MOCHA,
    "node": NODE,
    "rspec": RSPEC,
    "minitest": MINITEST,
    "test-unit": TEST_UNIT,
    "php": PHPUNIT,
}


def scripting_projects(slow=()):
    return as_params(NAMED, slow)

"""Prints the rights table for the chart: `python infra/rights.py > infra/helm/execcritic/rights.json`."""

import json

from execcritic.bus.topics import TOPICS, USERS, group_of

RIGHTS = {
    "comment": "Written by infra/rights.py from execcritic/bus/topics.py.",
    "topics": {topic.name: "table" if topic.table else "partitioned" for topic in TOPICS},
    "users": {
        user: {
            "group": group_of(user),
            "Read": [topic.name for topic in TOPICS if user in topic.readers],
            "Write": [topic.name for topic in TOPICS if user in topic.writers],
        }
        for user in USERS
    },
}

if __name__ == "__main__":
    print(json.dumps(RIGHTS, indent=2))

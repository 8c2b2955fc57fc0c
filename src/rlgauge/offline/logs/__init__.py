"""From files of many forms to shards of whole episodes."""

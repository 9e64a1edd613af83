"""The command line, which then writes to bytes.json how much it has fetched from each of a bucket's folders."""

import json
import sys
from collections import Counter
from pathlib import Path

import s3fs

from lifelong_dask.app.cli.main import main

if __name__ == "__main__":
    fetched, call = Counter(), s3fs.S3FileSystem._call_s3

    async def counting(self, method, *arguments, **options):
        answer = await call(self, method, *arguments, **options)
        if method == "get_object":
            fetched[options["Key"].partition("/")[0]] += answer["ContentLength"]
        return answer

    s3fs.S3FileSystem._call_s3 = counting
    status = main(sys.argv[1:])
    Path("bytes.json").write_text(json.dumps(fetched))
    sys.exit(status)

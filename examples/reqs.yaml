# Requirements belong to one task. Neither the host, the image nor the next task sees them.
job_name: reqs
pipeline:
  tasks:
    with-package:
      reqs: cowsay==6.1   # pinned, so the next run does not install it again
      inline: cowsay -t "installed for this task alone"
    without-package:
      inline: |
        if python -c "import cowsay" 2>/dev/null; then
          echo "this Python has a cowsay of its own"
        else
          echo "no cowsay here"
        fi
